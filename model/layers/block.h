#pragma once

#include <memory>

#include "model/layers/branch.h"

namespace rwkvtrain {

// x += mixer(ln1(x));  x += ffn(ln2(x))
class Block {
 public:
  struct Saved {
    std::any mixer;
    std::any ffn;
  };

  // Declares the feed-forward half, which the architecture chooses.
  Block(std::unique_ptr<Branch> mixer, const Declaration& block);

  // These take the same arguments as a Branch's.
  Saved forward(const Pass& pass, const Tensor& x, const Tensor& out) const;
  void decode(const Pass& pass, const Tensor& x, const Tensor& out) const;
  void backward(const Pass& pass, const Saved& saved, const Tensor& d_x) const;

 private:
  std::unique_ptr<Branch> mixer_;
  std::unique_ptr<Branch> ffn_;
};

}  // namespace rwkvtrain
