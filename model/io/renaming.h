#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "model/io/output_tensor.h"

// Tables that map our tensor names to another program's, and the functions that apply them.

namespace rwkvtrain {

// The six token-shift mixes, in the order in which other programs stack them into one tensor.
inline constexpr std::array kMixNames{"att.x_r", "att.x_w", "att.x_k",
                                      "att.x_v", "att.x_a", "att.x_g"};

enum class Form { Same, Flat, Transposed };  // how their tensor's shape relates to ours

struct Renaming {
  std::string_view ours;
  std::string_view theirs;
  Form form = Form::Same;
};

using Renamings = std::span<const Renaming>;

// "blocks.3.ln1.bias" and "blocks." give "3" and "ln1.bias". Without that prefix, "" and the name.
std::pair<std::string, std::string> split_layer(const std::string& name, std::string_view prefix);

// Applies the table's rule for the name `ours`, and puts `prefix` before the new name.
OutputTensor renamed(OutputTensor tensor, const std::string& prefix, Renamings table,
                     std::string_view ours);

// The reverse. The tensor goes into block `layer`, unless that is empty. A name that the table
// lacks is left unchanged.
void rename_as_ours(StoredTensor& tensor, const std::string& layer, Renamings table,
                    std::string_view theirs);

}  // namespace rwkvtrain
