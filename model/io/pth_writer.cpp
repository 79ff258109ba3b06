#include "model/io/pth_writer.h"

#include "base/bytes.h"
#include "base/text.h"
#include "model/io/pth.h"
#include "model/io/zip_writer.h"

namespace rwkvtrain {
namespace {

// Opcodes of the pickle protocol 2.
constexpr const char* kProtocol = "\x80\x02";
constexpr char kMark = '(';
constexpr char kTuple = 't';
constexpr char kEmptyTuple = ')';
constexpr char kEmptyDict = '}';
constexpr char kSetItems = 'u';
constexpr char kCall = 'R';
constexpr char kPersistentId = 'Q';
constexpr char kFalse = '\x89';
constexpr char kStop = '.';

std::string text(const std::string& value) {
  std::string bytes = "X";
  append(bytes, static_cast<uint32_t>(value.size()));
  return bytes + value;
}

std::string number(int64_t value) {
  const bool is_short = value <= INT32_MAX;
  const std::string_view bytes = bytes_of(&value, 1);
  return is_short ? "J" + std::string(bytes.substr(0, 4)) : "\x8a\x08" + std::string(bytes);
}

// "torch.FloatStorage", as a module and a name in it.
std::string global(std::string_view name) {
  const size_t dot = name.rfind('.');
  return formatted("c{}\n{}\n", name.substr(0, dot), name.substr(dot + 1));
}

template <class... Items>
std::string tuple(const Items&... items) {
  return (std::string{kMark} + ... + items) + kTuple;
}

std::string pickled(const OutputTensor& tensor, size_t storage_key) {
  std::string shape;
  std::string strides;
  int64_t stride = tensor.size();
  for (const int64_t size : tensor.shape) {
    shape += number(size);
    strides += number(stride /= size);
  }
  const std::string storage =
      tuple(text("storage"), global(storage_type_of(tensor.dtype)),
            text(std::to_string(storage_key)), text("cpu"), number(tensor.size()));
  const std::string no_hooks =
      formatted("{}{}{}", global("collections.OrderedDict"), kEmptyTuple, kCall);
  return formatted(
      "{}{}{}", global(kRebuildTensor),
      tuple(storage, kPersistentId, number(0), tuple(shape), tuple(strides), kFalse, no_hooks),
      kCall);
}

}  // namespace

void write_pth(const std::vector<OutputTensor>& tensors, const ByteSink& sink,
               const Metadata& metadata) {
  std::string items;
  for (size_t i = 0; i < tensors.size(); ++i) {
    items += text(tensors[i].name) + pickled(tensors[i], i);
  }
  ZipWriter zip(sink);
  const auto add = [&](const std::string& name, const std::string& bytes) {
    zip.add(formatted("archive/{}", name), [&](const ByteSink& entry) { entry(bytes); });
  };
  add("data.pkl", formatted("{}{}{}{}{}{}", kProtocol, kEmptyDict, kMark, items, kSetItems, kStop));
  add("byteorder", "little");
  for (size_t i = 0; i < tensors.size(); ++i) {
    zip.add(formatted("archive/data/{}", i),
            [&](const ByteSink& entry) { tensors[i].write(entry); });
  }
  for (const auto& [key, value] : metadata) add("metadata/" + key, value);
  add("version", "3\n");
  zip.finish();
}

bool is_own_pth(std::string_view bytes) {
  return bytes.starts_with(ZipWriter::first_header("archive/data.pkl"));
}

}  // namespace rwkvtrain
