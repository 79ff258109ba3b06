#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "model/io/tensor_file.h"
#include "model/spec.h"

// The bytes of small files, laid out by hand from each format's description, so that the readers
// are not tested against our own writers alone.

namespace rwkvtrain::test {

template <class T>
std::string raw(const std::vector<T>& values) {
  return std::string(bytes_of(values.data(), values.size()));
}

// `boundaries` left empty makes each sequence a document.
std::string binidx_index(int dtype_code, int64_t token_bytes, const std::vector<int32_t>& sizes,
                         std::vector<int64_t> boundaries = {});

std::string llmc_shard(const std::vector<uint16_t>& tokens);
std::string llmc_wide_shard(const std::vector<uint32_t>& tokens);

std::string safetensors_file(const std::string& header, const std::string& data);

using NamedBytes = std::vector<std::pair<std::string, std::string>>;

// As torch.save writes one: the local headers give no sizes.
std::string zip_file(const NamedBytes& entries, bool zip64 = false);

struct PickledTensor {
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  int64_t offset = 0;
  std::string storage = "0";
  std::string type = "FloatStorage";
  bool as_parameter = false;
};

std::string pickled(const std::string& text);
std::string pickled_tensor(const PickledTensor& tensor);
std::string pickled_dict(const NamedBytes& pickled_values);  // an OrderedDict with _metadata
std::string whole_pickle(const std::string& value);

// The storages are named "0", "1", ...
std::string pth_file(const std::string& pickle, const std::vector<std::string>& storages,
                     bool zip64 = false);

// A model's tensors in fp32, with random values.
TensorFile random_model(const ModelSpec& spec);

}  // namespace rwkvtrain::test
