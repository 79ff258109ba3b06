#include "model/io/renaming.h"

#include <algorithm>

#include "base/errors.h"

namespace rwkvtrain {

std::pair<std::string, std::string> split_layer(const std::string& name, std::string_view prefix) {
  const size_t dot = name.find('.', prefix.size());
  if (!name.starts_with(prefix) || dot == std::string::npos) return {"", name};
  return {name.substr(prefix.size(), dot - prefix.size()), name.substr(dot + 1)};
}

OutputTensor renamed(OutputTensor tensor, const std::string& prefix, Renamings table,
                     std::string_view ours) {
  const auto rule = std::ranges::find(table, ours, &Renaming::ours);
  require(rule != table.end(), "a tensor has no name in the format being written");
  if (rule->form == Form::Transposed) tensor = tensor.transposed();
  if (rule->form == Form::Flat) tensor.shape = {tensor.size()};
  tensor.name = formatted("{}{}", prefix, rule->theirs);
  return tensor;
}

void rename_as_ours(StoredTensor& tensor, const std::string& layer, Renamings table,
                    std::string_view theirs) {
  const auto rule = std::ranges::find(table, theirs, &Renaming::theirs);
  if (rule == table.end()) return;
  if (rule->form == Form::Transposed) tensor = tensor.transposed();
  tensor.name = formatted("{}{}", layer.empty() ? "" : formatted("blocks.{}.", layer), rule->ours);
}

}  // namespace rwkvtrain
