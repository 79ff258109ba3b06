#pragma once

#include <filesystem>

#include "model/io/tensor_file.h"
#include "trainer/check/findings.h"
#include "trainer/check/trial.h"

// The file of --expected and --dump: `tokens` [B, T + 1] and, for one forward and backward from a
// zero state, `logits` [B, T, vocabulary], `loss` [1] and `grad.NAME` for every parameter.

namespace rwkvtrain::check {

// Gives the problem the file's tokens. Throws InputError unless the file has that layout, for a
// model of the problem's shape.
void take_tokens(const TensorFile& expected, Problem& problem);

// Both take a trial that holds the results of such a pass.
Section compare_with_file(const Trial& trial, const TensorFile& expected);
void dump(const Trial& trial, const std::filesystem::path& path, const Metadata& metadata);

}  // namespace rwkvtrain::check
