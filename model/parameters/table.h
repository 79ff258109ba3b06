#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "model/ops/dequantize.h"
#include "model/parameters/initializer.h"
#include "model/tensor/tensor.h"

namespace rwkvtrain {

// What a parameter does in the model.
enum class ParameterRole {
  Embedding,     // its rows are looked up by token or by position
  Head,          // gives the logits
  BlockMatrix,   // one of a block's large matrices, which alone use fp8 and Muon
  NarrowMatrix,  // a low-rank factor, or a gate with one output for each head
  Vector,        // applied channel by channel: norms, biases, mixes and convolution taps
  Adapter,       // a factor of a LoRA adapter
  InitialState,  // the learned state from which a recurrent layer starts each document
};

// How operations read a parameter's shape.
enum class Layout {
  OutputsFirst,  // a matrix [outputs, inputs], as PyTorch's Linear stores it
  InputsFirst,   // a matrix [inputs, outputs], as RWKV-7 stores its low-rank factors
  Flat,          // one row, whatever the shape
};

// The form in which the values that operations read are held.
enum class Storage {
  Compute,  // the type of the activations, which matrix products need
  Wide,     // fp32 even in a bf16 run
  // The rest hold only frozen matrices, which are restored just before their products.
  Bf16,  // two bytes even in an fp32 run
  Int8,
  Nf4,
};

constexpr Quantization quantization_of(Storage storage) {
  if (storage == Storage::Int8) return Quantization::Int8;
  return storage == Storage::Nf4 ? Quantization::Nf4 : Quantization::None;
}

// The type of stored values, given that of the activations. Quantized ones are bytes, whose number
// stored_values.h gives.
constexpr DType stored_type(Storage storage, DType activations) {
  if (quantization_of(storage) != Quantization::None) return DType::U8;
  if (storage == Storage::Bf16) return size_of(activations) == 2 ? activations : DType::BF16;
  return storage == Storage::Compute ? activations : wide_type(activations);
}

// The settings can give embeddings and vectors learning rates of their own.
enum class RateGroup { Embeddings, Vectors, Others };

// How the optimizer's settings apply to a parameter.
struct Learning {
  bool weight_decay = false;
  double rate_factor = 1;               // multiplies the learning rate
  RateGroup group = RateGroup::Others;  // set by the table, from the role
};

struct Parameter {
  std::string name;              // as in the official checkpoints; nothing is deduced from it
  std::vector<int64_t> shape;    // likewise
  std::optional<int64_t> block;  // absent for the embedding, the head and their norms
  ParameterRole role = ParameterRole::Vector;
  Layout layout = Layout::Flat;
  Storage storage = Storage::Wide;
  Learning learning;
  Initializer initializer;
  bool trains = true;   // a frozen parameter has no gradient, master copy or optimizer state
  bool unused = false;  // only other programs need it: its gradient is zero, and files may lack it
  int64_t offset_in_section = 0;  // set by the table

  int64_t size() const;
  bool is_matrix() const { return layout != Layout::Flat; }
  // Whether a plain model has it too, so that a model's file holds it.
  bool in_base() const {
    return role != ParameterRole::Adapter && role != ParameterRole::InitialState;
  }
  // Views a row of size() values in the shape that operations read. An absent row stays absent.
  Tensor shaped(const Tensor& row) const;
};

enum class ParameterId : size_t {};

// A stretch of a table's flat layout, in elements.
struct Range {
  int64_t offset = 0;
  int64_t size = 0;

  int64_t end() const { return offset + size; }
};

// All the parameters that are stored and updated alike. They lie together in the flat layout, so
// that one kernel launch can update them.
struct Section {
  bool trains = true;
  Storage storage = Storage::Wide;
  Learning learning;
  Range range;
};

// Chooses the parameters that train, and so freezes the others.
using TrainingChoice = std::function<bool(const Parameter&)>;

// Every parameter of a model, and its place in the flat layout that weights, gradients and
// optimizer state share. The padding between parameters is zero and stays zero.
class ParameterTable {
 public:
  static constexpr int64_t kAlignment = 128;  // of each parameter, in elements: 256 bytes of bf16

  // Without a choice, every parameter trains.
  explicit ParameterTable(TrainingChoice trains = {}) : trains_(std::move(trains)) {}

  ParameterId add(Parameter parameter);

  const Parameter& operator[](ParameterId id) const { return entries_[static_cast<size_t>(id)]; }
  const Parameter* find(const std::string& name) const;
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  int64_t size() const { return std::ssize(entries_); }

  // In the order of the layout, where those that train come first.
  const std::vector<Section>& sections() const { return sections_; }
  const Section& section_of(const Parameter& parameter) const;

  Range range(const Parameter& parameter) const;
  Range padded_range(const Parameter& parameter) const;  // up to the next parameter
  int64_t flat_size() const;                             // with padding
  int64_t trained_size() const;                          // with padding
  int64_t parameter_count() const;                       // of values, without padding
  int64_t trained_count() const;                         // of the values that train

 private:
  TrainingChoice trains_;
  std::vector<Parameter> entries_;
  std::vector<Section> sections_;
};

}  // namespace rwkvtrain
