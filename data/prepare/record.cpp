#include "data/prepare/record.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "base/files.h"
#include "base/utf8.h"
#include "data/prepare/record_layouts.h"

namespace rwkvtrain {
namespace {

// Files that were joined also leave their BOMs between the records.
size_t skip_separators(std::string_view json, size_t at) {
  while (true) {
    at = std::min(json.size(), json.find_first_not_of(" \t\r\n,", at));
    if (!json.substr(at).starts_with(kUtf8Bom)) return at;
    at += kUtf8Bom.size();
  }
}

// Where to go on after broken JSON: a brace that opens right after one closes is inside no value.
size_t next_record(std::string_view json, size_t at) {
  while ((at = json.find('}', at)) != std::string_view::npos) {
    at = std::min(json.size(), json.find_first_not_of(" \t\r", at + 1));
    if (json.substr(at).starts_with("{\"")) return at;
  }
  return json.size();
}

}  // namespace

void read_records(std::string_view json, const PrepareOptions& options, RecordNotes& notes,
                  const std::function<void(const Record&)>& take,
                  const std::function<void(size_t, const std::string&)>& reject) {
  std::string scratch(json);
  for (size_t at = skip_separators(json, 0); at < json.size();) {
    alignas(std::max_align_t) std::array<char, 4096> memory;  // spares most records the heap
    rapidjson::MemoryPoolAllocator<> allocator(memory.data(), memory.size());
    rapidjson::Document document(&allocator);
    const records::ParseOutcome parsed =
        records::parse_value(json.substr(at), &scratch[at], document);
    if (!parsed.fault.empty()) {
      reject(at + parsed.fault_offset, parsed.fault);
      at = next_record(json, at + std::max(parsed.fault_offset, parsed.length));
      continue;
    }
    const size_t next = skip_separators(json, at + parsed.length);
    // Anything but another record after the value suggests that its brackets are wrong.
    if (next < json.size() && json[next] != '{') {
      reject(next, formatted(R"(is not valid JSON: "{}" follows the value; mend it)",
                             printable(json.substr(next), 20)));
      at = next_record(json, next);
      continue;
    }
    try {
      if (const auto record = records::record_of(document, options, notes)) take(*record);
    } catch (const records::BrokenRecord& broken) {
      reject(at, broken.what());
    }
    at = next;
  }
}

}  // namespace rwkvtrain
