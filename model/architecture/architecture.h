#pragma once

#include <string>
#include <vector>

#include "model/architecture/model_spec.h"
#include "model/parameters/initializer.h"

namespace rwkvtrain {

// The second half of a block.
enum class FeedForward { ChannelMix, Mlp };

// How a model knows where a token stands. Recurrent mixers need neither way.
enum class PositionEncoding {
  Rotary,   // attention rotates its queries and keys
  Learned,  // a table of model.positions rows is added to the embedding
};

// Everything about a family of models but its sizes and its choice of mixers. Layers read these
// fields, and never ask which family they belong to.
struct Architecture {
  std::string name;  // the value of model.architecture

  // For messages: the family's usual name, the vocabulary file of its released models, and a
  // format to export to that holds every model of the family.
  std::string title;
  std::string released_vocabulary;
  std::string export_format;

  // The defaults of model.vocab_size, model.positions and model.mixers.
  int64_t default_vocab_size = 0;
  int64_t default_positions = 0;
  std::string default_mixer;
  bool allows_other_mixers = false;
  bool allows_grouped_heads = false;  // attention may have fewer key and value heads than queries

  PositionEncoding position_encoding = PositionEncoding::Rotary;
  bool normalizes_embedding = false;  // with a LayerNorm, before the first block
  FeedForward feed_forward = FeedForward::ChannelMix;
  bool has_biases = false;  // after the matrices of attention and of the MLP
  bool ties_head = false;   // the head multiplies by the embedding's matrix
  double l2_wrap = 0;       // the weight of the penalty on the largest logit: see CrossEntropy

  // Whether the model expects the end-of-document token before a text.
  bool starts_texts = false;

  // The initial values of the embedding, and of the matrices with which attention and the MLP read
  // from the residual stream and add to it.
  using Start = Initializer (*)(const ModelSpec& spec);
  Start embedding_start = nullptr;
  Start input_start = nullptr;
  Start output_start = nullptr;
};

const std::vector<Architecture>& all_architectures();

// Throws an InputError for a name that model.architecture does not know.
const Architecture& find_architecture(const std::string& name);

}  // namespace rwkvtrain
