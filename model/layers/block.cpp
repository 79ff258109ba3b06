#include "model/layers/block.h"

#include "model/layers/channel_mix.h"
#include "model/layers/mlp.h"

namespace rwkvtrain {
namespace {

std::unique_ptr<Branch> make_feed_forward(const Declaration& block) {
  const bool is_mlp = block.architecture().feed_forward == FeedForward::Mlp;
  return is_mlp ? make_mlp(block) : make_channel_mix(block);
}

}  // namespace

Block::Block(std::unique_ptr<Branch> mixer, const Declaration& block)
    : mixer_(std::move(mixer)), ffn_(make_feed_forward(block)) {}

Block::Saved Block::forward(const Pass& pass, const Tensor& x, const Tensor& out) const {
  const Tensor middle = pass.stack.push_like(x);
  return {mixer_->forward(pass, x, middle), ffn_->forward(pass, middle, out)};
}

void Block::decode(const Pass& pass, const Tensor& x, const Tensor& out) const {
  const Tensor middle = pass.stack.push_like(x);
  mixer_->decode(pass, x, middle);
  ffn_->decode(pass, middle, out);
}

void Block::backward(const Pass& pass, const Saved& saved, const Tensor& d_x) const {
  ffn_->backward(pass, saved.ffn, d_x);
  mixer_->backward(pass, saved.mixer, d_x);
}

}  // namespace rwkvtrain
