#pragma once

#include <span>

#include "data/corpus/data_tokenizer.h"
#include "data/tokens/token_file.h"

namespace rwkvtrain {

// Makes one binidx of several texts, a document each, or of one file of records, as `prepare`
// would. `part` tells apart the calls for one corpus. The files in options.text_folder carry a hash
// of the sources and the vocabulary in their name, and are written only when that changes.
TokenFile tokenize(std::span<const Source> sources, const DataTokenizer& tokenizer,
                   const CorpusOptions& options, int64_t part);

}  // namespace rwkvtrain
