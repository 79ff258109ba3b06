#include "cuda/cards.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "base/errors.h"
#include "base/files.h"
#include "cuda/backend.h"

namespace rwkvtrain::cuda {
namespace {

struct KnownCard {
  std::string_view name;
  int capability;
  int64_t mebibytes;  // as nvidia-smi reports it
};

constexpr std::array kKnownCards{
    KnownCard{"k80", 37, 11441},      KnownCard{"gtx1080ti", 61, 11264},
    KnownCard{"p100", 60, 16384},     KnownCard{"v100", 70, 16384},
    KnownCard{"t4", 75, 15360},       KnownCard{"a100-40gb", 80, 40960},
    KnownCard{"a100", 80, 81920},     KnownCard{"rtx3060", 86, 12288},
    KnownCard{"rtx3090", 86, 24576},  KnownCard{"rtx4090", 89, 24564},
    KnownCard{"l4", 89, 23034},       KnownCard{"l40s", 89, 46068},
    KnownCard{"h100", 90, 81559},     KnownCard{"h200", 90, 143771},
    KnownCard{"rtx5090", 120, 32607},
};

// The CUDA context and the driver's own share, which are larger on larger cards.
int64_t context_bytes(const KnownCard& card) { return (256 + card.mebibytes / 128) << 20; }

}  // namespace

Card card_named(const std::string& name) {
  std::string wanted = name;
  std::erase(wanted, ' ');
  std::transform(wanted.begin(), wanted.end(), wanted.begin(),
                 [](unsigned char letter) { return std::tolower(letter); });
  std::string known;
  for (const KnownCard& card : kKnownCards) {
    if (card.name == wanted) {
      return {wanted, card.capability,
              (card.mebibytes << 20) - context_bytes(card) - kReservedBytes};
    }
    known += formatted("{}{}", known.empty() ? "" : ", ", card.name);
  }
  throw InputError("--card '{}' is not a card that we know; choose from: {}", name, known);
}

bool gpu_is_offered() {
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    if (*visible == '\0' || std::string_view(visible) == "-1") return false;
  }
  return is_present("/dev/nvidiactl") || is_present("/usr/lib/wsl/lib/libcuda.so.1");
}

}  // namespace rwkvtrain::cuda
