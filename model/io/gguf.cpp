#include "model/io/gguf.h"

#include "base/bytes.h"
#include "base/errors.h"
#include "model/tensor/tensor.h"

namespace rwkvtrain {
namespace {

constexpr uint32_t kVersion = 3;
constexpr int64_t kAlignment = 32;
constexpr size_t kFirstKeyOffset = 24;

enum ValueType : uint32_t {
  kUint32 = 4,
  kInt32 = 5,
  kFloat32 = 6,
  kString = 8,
  kArray = 9,
  kUint64 = 10
};

uint32_t tensor_type(DType dtype) {
  if (dtype == DType::BF16) return 30;
  if (dtype == DType::F16) return 1;
  require(dtype == DType::F32, "a GGUF cannot hold this type");
  return 0;
}

void append_text(std::string& bytes, const std::string& text) {
  append<uint64_t>(bytes, text.size());
  bytes += text;
}

std::string padding_after(int64_t bytes) {
  return std::string(round_up(bytes, kAlignment) - bytes, '\0');
}

std::string file_size_key(uint64_t file_bytes) {
  std::string bytes;
  append_text(bytes, "rwkvtrain.file_size");
  append(bytes, kUint64);
  append(bytes, file_bytes);
  return bytes;
}

}  // namespace

void GgufKeys::start(const std::string& key, uint32_t type) {
  ++count_;
  append_text(bytes_, key);
  append(bytes_, type);
}

void GgufKeys::add_count(const std::string& key, int64_t value) {
  start(key, kUint32);
  append(bytes_, static_cast<uint32_t>(value));
}

void GgufKeys::add_float(const std::string& key, float value) {
  start(key, kFloat32);
  append(bytes_, value);
}

void GgufKeys::add_text(const std::string& key, const std::string& value) {
  start(key, kString);
  append_text(bytes_, value);
}

void GgufKeys::add_integers(const std::string& key, const std::vector<int32_t>& values) {
  start(key, kArray);
  append(bytes_, kInt32);
  append<uint64_t>(bytes_, values.size());
  bytes_ += bytes_of(values.data(), values.size());
}

void GgufKeys::add_texts(const std::string& key, const std::vector<std::string>& values) {
  start(key, kArray);
  append(bytes_, kString);
  append<uint64_t>(bytes_, values.size());
  for (const std::string& value : values) append_text(bytes_, value);
}

void write_gguf(const GgufKeys& keys, const std::vector<OutputTensor>& tensors,
                const ByteSink& sink) {
  std::string header = "GGUF";
  append(header, kVersion);
  append<uint64_t>(header, tensors.size());
  append(header, keys.count() + 1);
  header += file_size_key(0) + keys.bytes();
  int64_t offset = 0;
  for (const OutputTensor& tensor : tensors) {
    append_text(header, tensor.name);
    append(header, static_cast<uint32_t>(tensor.shape.size()));
    for (size_t axis = tensor.shape.size(); axis-- > 0;) append(header, tensor.shape[axis]);
    append(header, tensor_type(tensor.dtype));
    append(header, offset);
    offset += round_up(tensor.bytes(), kAlignment);
  }
  header += padding_after(std::ssize(header));
  const std::string size_key = file_size_key(header.size() + offset);
  sink(header.replace(kFirstKeyOffset, size_key.size(), size_key));
  for (const OutputTensor& tensor : tensors) {
    tensor.write(sink);
    sink(padding_after(tensor.bytes()));
  }
}

bool is_own_gguf(std::string_view bytes) {
  return bytes.size() > kFirstKeyOffset &&
         bytes.substr(kFirstKeyOffset).starts_with(file_size_key(bytes.size()));
}

}  // namespace rwkvtrain
