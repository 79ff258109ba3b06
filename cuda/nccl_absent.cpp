// Replaces NCCL in a build without it.

#include "base/errors.h"
#include "cuda/backend.h"

namespace rwkvtrain::cuda {
namespace {

[[noreturn]] void refuse() {
  throw InputError(
      "this rwkvtrain was built without NCCL, so it trains on one GPU. For more, install "
      "libnccl-dev or set NCCL_ROOT, and build again");
}

}  // namespace

void require_nccl() { refuse(); }

std::string new_nccl_id() { refuse(); }

std::unique_ptr<Collectives> make_nccl_collectives(Backend& /*backend*/, Membership /*ranks*/,
                                                   const std::string& /*id*/) {
  refuse();
}

}  // namespace rwkvtrain::cuda
