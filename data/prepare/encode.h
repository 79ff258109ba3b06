#pragma once

#include "data/prepare/options.h"
#include "data/prepare/piece.h"
#include "data/tokenizer/tokenizer.h"

namespace rwkvtrain {

// Each record becomes a document, and broken ones are noted in the result.
EncodedPiece encode_piece(const Piece& piece, const Tokenizer& tokenizer,
                          const PrepareOptions& options);

}  // namespace rwkvtrain
