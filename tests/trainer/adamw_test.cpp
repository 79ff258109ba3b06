#include <gtest/gtest.h>

#include "model/parameters/initialize.h"
#include "tests/support/model_run.h"
#include "tests/support/specs.h"
#include "trainer/config/device.h"
#include "trainer/optim/optimizer.h"

namespace rwkvtrain::test {
namespace {

// From zero moments, a step is the learning rate times the gradient's sign.
TEST(AdamW, GivesEmbeddingsAndVectorsTheirOwnRates) {
  const std::unique_ptr<Backend> backend = open_backend({.device = "cpu"});
  const LanguageModel model(awkward_spec(2, 1, 24));
  Weights weights(*backend, model.parameters(), Purpose::Training);
  Optimizer optimizer(weights);
  randomize(weights, 1);
  NamedValues before;
  for (const Parameter& parameter : model.parameters()) {
    before[parameter.name] = read_tensor(*backend, weights.master(parameter));
    write_tensor(*backend, weights.gradient(parameter), Values(parameter.size(), -1).data(),
                 DType::F64);
  }
  optimizer.update({.weight_decay = 0.5, .embedding_lr_factor = 0.25, .vector_lr_factor = 3}, 0.1,
                   1);

  struct Expected {
    const char* name;
    double lr, weight_decay;
  };
  for (const auto& [name, lr, weight_decay] : {Expected{"emb.weight", 0.025, 0.5},
                                               {"head.weight", 0.1, 0.5},
                                               {"blocks.1.ffn.key.weight", 0.1, 0.5},
                                               {"blocks.1.att.w1", 0.1, 0},
                                               {"blocks.1.ln1.bias", 0.3, 0},
                                               {"blocks.1.att.r_k", 0.3, 0},
                                               {"blocks.1.att.w0", 0.6, 0}}) {
    Values expected = before.at(name);
    for (double& value : expected) value += lr * (1 - weight_decay * value);
    const Tensor updated = weights.master(*model.parameters().find(name));
    EXPECT_LT(relative_error(read_tensor(*backend, updated), expected), 1e-6) << name;
  }
}

}  // namespace
}  // namespace rwkvtrain::test
