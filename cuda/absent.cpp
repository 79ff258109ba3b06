// Replaces the CUDA backend in a build without it.

#include "base/errors.h"
#include "cuda/backend.h"
#include "cuda/cards.h"

namespace rwkvtrain::cuda {

int card_count() { return 0; }

void select_card(int /*index*/) { throw InputError(find_card().problem); }

CardSearch find_card() {
  return {.hardware_present = gpu_is_offered(),
          .problem =
              "this rwkvtrain was built without CUDA, so it cannot use a GPU. Install the CUDA "
              "toolkit and run scripts/build again"};
}

std::unique_ptr<Backend> make_backend(const Card& /*card*/, DType /*dtype*/,
                                      KernelFamily /*family*/, bool /*fp8*/) {
  throw InputError(find_card().problem);
}

std::string build_description() { return "no CUDA"; }

}  // namespace rwkvtrain::cuda
