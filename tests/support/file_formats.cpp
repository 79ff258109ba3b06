#include "tests/support/file_formats.h"

#include <numeric>

#include "base/random.h"
#include "model/language_model.h"

namespace rwkvtrain::test {
namespace {

template <class... Fields>
std::string packed(Fields... fields) {
  std::string bytes;
  (append(bytes, fields), ...);
  return bytes;
}

uint16_t u16(size_t value) { return static_cast<uint16_t>(value); }
uint32_t u32(size_t value) { return static_cast<uint32_t>(value); }
uint64_t u64(size_t value) { return value; }

uint32_t crc32_of(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0xedb88320);
  }
  return ~crc;
}

std::string llmc_header(int32_t magic, int32_t version, size_t tokens) {
  return packed(magic, version, u32(tokens)) + std::string(1024 - 12, '\0');
}

std::string pickled_number(int64_t value) {
  if (value >= 0 && value < 256) return "K" + packed(static_cast<uint8_t>(value));
  return "\x8a\x08" + packed(value);
}

std::string pickled_tuple(const std::vector<int64_t>& values) {
  std::string bytes = "(";
  for (const int64_t value : values) bytes += pickled_number(value);
  return bytes + "t";
}

constexpr const char* kEmptyOrderedDict = "ccollections\nOrderedDict\n)R";

}  // namespace

std::string binidx_index(int dtype_code, int64_t token_bytes, const std::vector<int32_t>& sizes,
                         std::vector<int64_t> boundaries) {
  if (boundaries.empty()) {
    boundaries.resize(sizes.size() + 1);
    std::iota(boundaries.begin(), boundaries.end(), 0);
  }
  std::string bytes =
      std::string("MMIDIDX\0\0", 9) +
      packed(u64(1), static_cast<uint8_t>(dtype_code), u64(sizes.size()), u64(boundaries.size())) +
      raw(sizes);
  int64_t offset = 0;
  for (const int32_t size : sizes) {
    append(bytes, offset);
    offset += size * token_bytes;
  }
  return bytes + raw(boundaries);
}

std::string llmc_shard(const std::vector<uint16_t>& tokens) {
  return llmc_header(20240520, 1, tokens.size()) + raw(tokens);
}

std::string llmc_wide_shard(const std::vector<uint32_t>& tokens) {
  return llmc_header(20240801, 7, tokens.size()) + raw(tokens);
}

std::string safetensors_file(const std::string& header, const std::string& data) {
  return packed(u64(header.size())) + header + data;
}

std::string zip_file(const NamedBytes& entries, bool zip64) {
  constexpr uint16_t kVersion = 45;
  constexpr uint16_t kSizesFollow = 8;
  const auto narrow = [&](size_t value) { return zip64 ? ~0U : u32(value); };
  std::string body;
  std::string directory;
  for (const auto& [name, bytes] : entries) {
    const uint32_t crc = crc32_of(bytes);
    const size_t size = bytes.size();
    const std::string extra =
        zip64 ? packed(u16(1), u16(24), u64(size), u64(size), u64(body.size())) : "";
    directory += "PK\1\2" + packed(kVersion, kVersion, kSizesFollow, u16(0), u32(0), crc,
                                   narrow(size), narrow(size), u16(name.size()), u16(extra.size()),
                                   u16(0), u16(0), u16(0), u32(0), narrow(body.size()));
    directory += name + extra;
    body += "PK\3\4" + packed(kVersion, kSizesFollow, u16(0), u32(0), u32(0), u32(0), u32(0),
                              u16(name.size()), u16(0));
    body += name + bytes + "PK\7\10" + packed(crc, u32(size), u32(size));
  }
  std::string end;
  if (zip64) {
    end = "PK\6\6" + packed(u64(44), kVersion, kVersion, u32(0), u32(0), u64(entries.size()),
                            u64(entries.size()), u64(directory.size()), u64(body.size()));
    end += "PK\6\7" + packed(u32(0), u64(body.size() + directory.size()), u32(1));
  }
  end += "PK\5\6" + packed(u16(0), u16(0), u16(entries.size()), u16(entries.size()),
                           u32(directory.size()), narrow(body.size()), u16(0));
  return body + directory + end;
}

std::string pickled(const std::string& text) { return "X" + packed(u32(text.size())) + text; }

std::string pickled_tensor(const PickledTensor& tensor) {
  const std::string storage = "(" + pickled("storage") + "ctorch\n" + tensor.type + "\n" +
                              pickled(tensor.storage) + pickled("cuda:0") + pickled_number(0) +
                              "tQ";
  std::string call = "ctorch._utils\n_rebuild_tensor_v2\n(" + storage +
                     pickled_number(tensor.offset) + pickled_tuple(tensor.shape) +
                     pickled_tuple(tensor.strides) + "\x89" + kEmptyOrderedDict + "tR";
  if (!tensor.as_parameter) return call;
  return "ctorch._utils\n_rebuild_parameter\n" + call + "\x88" + kEmptyOrderedDict + "\x87R";
}

std::string pickled_dict(const NamedBytes& pickled_values) {
  std::string bytes = std::string(kEmptyOrderedDict) + "(";
  for (const auto& [name, value] : pickled_values) bytes += pickled(name) + value;
  return bytes + "u}" + pickled("_metadata") + kEmptyOrderedDict + "sb";
}

std::string whole_pickle(const std::string& value) { return "\x80\x02" + value + "."; }

std::string pth_file(const std::string& pickle, const std::vector<std::string>& storages,
                     bool zip64) {
  NamedBytes entries{{"any name/data.pkl", pickle}, {"any name/version", "3\n"}};
  for (size_t i = 0; i < storages.size(); ++i) {
    entries.emplace_back("any name/data/" + std::to_string(i), storages[i]);
  }
  return zip_file(entries, zip64);
}

TensorFile random_model(const ModelSpec& spec) {
  TensorFile file{.path = "random.safetensors"};
  const LanguageModel model(spec);
  Random random(1);
  for (const Parameter& parameter : model.parameters()) {
    const auto values = std::make_shared<std::vector<float>>(parameter.size());
    for (float& value : *values) value = static_cast<float>(random.uniform(-1, 1));
    file.tensors.push_back({parameter.name, DType::F32, parameter.shape, values->data()});
    file.memory.push_back(values);
  }
  file.sort_by_name();
  return file;
}

}  // namespace rwkvtrain::test
