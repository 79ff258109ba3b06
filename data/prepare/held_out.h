#pragma once

#include <cstdint>
#include <vector>

#include "data/prepare/document_store.h"

// Chooses the documents of the validation set. Identical documents always stay together, since a
// copy in the training set would make the validation loss look better than it is.

namespace rwkvtrain {

// How many of `count` items a share comes to: at least one, and never all.
int64_t held_out_count(double share, int64_t count);

// For each document, whether it is held out. None is if all are identical. Takes memory in
// proportion to the number that is held out.
std::vector<bool> choose_held_out(const DocumentStore& store, double share, int64_t seed);

// For each document, whether it has one of these hashes.
std::vector<bool> find_copies(const DocumentStore& store, std::vector<uint64_t> hashes);

}  // namespace rwkvtrain
