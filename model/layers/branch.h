#pragma once

#include <any>

#include "model/layers/declaration.h"
#include "model/layers/pass.h"

namespace rwkvtrain {

// Half of a block: out = x + f(norm(x)). A branch owns its norm, which it may fuse with what
// follows.
class Branch {
 public:
  virtual ~Branch() = default;

  // Returns the activations that `backward` needs, which stay on the stack. Recompute passes an
  // absent `out`, and the work that only `out` needs is then skipped.
  virtual std::any forward(const Pass& pass, const Tensor& x, const Tensor& out) const = 0;

  // The forward over a single token, for a branch that has a quicker way.
  virtual void decode(const Pass& pass, const Tensor& x, const Tensor& out) const {
    forward(pass, x, out);
  }

  // Turns d_x from the gradient of `out` into that of x.
  virtual void backward(const Pass& pass, const std::any& saved, const Tensor& d_x) const = 0;
};

}  // namespace rwkvtrain
