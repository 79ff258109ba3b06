#pragma once

#include <vector>

#include "model/ops/collectives.h"

namespace rwkvtrain {

// Copies a dense tensor to host memory, best from Backend::allocate_host. The host may read the
// copy after Backend::synchronize.
struct Download {
  void* target = nullptr;
  Tensor source;
};

// One call of Collectives, as an operation. Every rank must run the same ones in the same order.
struct RankTransfer {
  enum class Kind { Reduce, Gather, Wait };

  Kind kind = Kind::Wait;
  Collectives* collectives = nullptr;
  std::vector<OwnedTensor> parts;  // none for Wait

  // For backends: makes the call.
  void start() const {
    switch (kind) {
      case Kind::Reduce:
        return collectives->reduce(parts);
      case Kind::Gather:
        return collectives->gather(parts);
      case Kind::Wait:
        return collectives->wait();
    }
  }
};

}  // namespace rwkvtrain
