#include "tests/emulator/hopper.h"

#include <bit>
#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace emulator {
namespace {

using rwkvtrain::cuda::kMappedTileSize;
using rwkvtrain::cuda::TensorMap;
using rwkvtrain::cuda::TileCorner;

struct NamedBarrier {
  int arrived = 0;
  unsigned phase = 0;
};

struct LoadBarrier {
  size_t loads = 0;
  int phase = 0;
  std::vector<std::function<void()>> started;
};

using Row = std::array<float, 16>;

// What one thread computes of a product: parts of two rows.
struct Product {
  std::span<float> sums;
  std::optional<Descriptor> shared_a;
  std::array<Row, 2> a;
  Descriptor b;
  bool add;
};

struct Thread {
  std::vector<std::function<void()>> stores;
  std::vector<Product> open_products;
  std::deque<std::vector<Product>> committed_products;
};

std::array<NamedBarrier, 16> named_barriers;
std::map<const void*, LoadBarrier> load_barriers;
std::array<Thread, 1024> threads;

Thread& current() { return threads[threadIdx.x]; }

char* shared_memory() { return static_cast<char*>(dynamic_shared_memory(kHopperSharedBytes)); }

// The 128-byte swizzle.
uint32_t swizzled(uint32_t address) { return address ^ (address >> 3 & 0x70); }

// What the first lane computes, once all lanes have come here.
template <class Compute>
uint32_t for_warp(Compute compute) {
  exchange({});
  return exchange({lane() == 0 ? uint32_t{compute()} : 0})[0][0];
}

template <class Ready>
void wait_until(Ready ready) {
  constexpr int kPatience = 1000;  // turns of every warp
  for (int turn = 0; for_warp(ready) == 0; ++turn) {
    if (turn == kPatience) fail("a warp waits for ever");
    wait_for_block();
  }
}

// Returns the phase that the warp arrived in.
unsigned count_arrival(NamedBarrier& barrier, int expected) {
  return for_warp([&] {
    barrier.arrived = (barrier.arrived + 32) % expected;
    return barrier.arrived == 0 ? barrier.phase++ : barrier.phase;
  });
}

// Calls copy(place in shared memory, place in the activation or null) for each 16 bytes of a tile.
template <class Copy>
void for_each_piece(const void* tile, const TensorMap& map, TileCorner at, Copy copy) {
  const uint64_t time = map.opaque[1];
  const uint64_t width = map.opaque[2];
  for (unsigned row = 0; row < kMappedTileSize; ++row) {
    const uint64_t token = at.token + row;
    uint16_t* start = std::bit_cast<uint16_t*>(map.opaque[0]);
    for (unsigned column = 0; column < kMappedTileSize; column += 8) {
      const uint32_t address = shared_address(tile) + 2 * (row * kMappedTileSize + column);
      const uint64_t index = (at.sequence * time + token) * width + at.channel + column;
      copy(shared_memory() + swizzled(address), token < time ? start + index : nullptr);
    }
  }
}

float widen(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

Row read_row(Descriptor matrix, unsigned row) {
  if (matrix.bits >> 62 != 1) fail("a matrix without the 128-byte swizzle");
  const auto start = static_cast<uint32_t>(matrix.bits & 0x3fff) * 16;
  const auto eight_lines = static_cast<uint32_t>(matrix.bits >> 32 & 0x3fff) * 16;
  const char* memory = shared_memory();
  Row values{};
  for (unsigned column = 0; column < 16; ++column) {
    const unsigned line = matrix.transposed ? column : row;
    const unsigned place = matrix.transposed ? row : column;
    const uint32_t address = start + line / 8 * eight_lines + line % 8 * 128 + 2 * place;
    values[column] = widen(*reinterpret_cast<const uint16_t*>(memory + swizzled(address)));
  }
  return values;
}

void multiply(Product& product) {
  const unsigned first_row = threadIdx.x / 32 % 4 * 16 + lane() / 4;
  if (product.shared_a) {
    product.a = {read_row(*product.shared_a, first_row),
                 read_row(*product.shared_a, first_row + 8)};
  }
  for (unsigned own = 0; own < product.sums.size() / 2; ++own) {
    const Row b = read_row(product.b, own / 2 * 8 + lane() % 4 * 2 + own % 2);
    for (unsigned down = 0; down < 2; ++down) {
      float& sum = product.sums[own / 2 * 4 + down * 2 + own % 2];
      float total = product.add ? sum : 0;
      for (unsigned k = 0; k < 16; ++k) total += product.a[down][k] * b[k];
      sum = total;
    }
  }
}

}  // namespace

uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(static_cast<const char*>(pointer) - shared_memory());
}

void sync_threads(int barrier, int expected) {
  NamedBarrier& named = named_barriers.at(barrier);
  const unsigned phase = count_arrival(named, expected);
  wait_until([&] { return named.phase != phase; });
}

void expect_loads(const void* barrier, int loads) {
  load_barriers[barrier] = {static_cast<size_t>(loads)};
}

void queue_load(const void* barrier, void* target, size_t bytes, std::function<void()> copy) {
  LoadBarrier& state = load_barriers.at(barrier);
  if (state.started.size() == state.loads) fail("more loads than their barrier expects");
  std::memset(target, 0xff, bytes);
  state.started.push_back(std::move(copy));
}

void finish_loads(const void* barrier, int parity) {
  LoadBarrier& state = load_barriers.at(barrier);
  wait_until([&] {
    if (state.phase % 2 == parity && state.started.size() == state.loads) {
      for (const auto& copy : std::exchange(state.started, {})) copy();
      ++state.phase;
    }
    return state.phase % 2 != parity;
  });
}

void queue_store(std::function<void()> copy) { current().stores.push_back(std::move(copy)); }

void finish_stores() {
  for (const auto& copy : std::exchange(current().stores, {})) copy();
}

void load_tile(void* target, const TensorMap& map, TileCorner at) {
  for_each_piece(target, map, at, [](char* piece, const uint16_t* source) {
    std::memset(piece, 0, 16);
    if (source != nullptr) std::memcpy(piece, source, 16);
  });
}

void store_tile(const TensorMap& map, TileCorner at, const void* source) {
  for_each_piece(source, map, at, [](const char* piece, uint16_t* target) {
    if (target != nullptr) std::memcpy(target, piece, 16);
  });
}

void queue_product(std::span<float> sums, Descriptor a, Descriptor b, bool add) {
  current().open_products.push_back({sums, a, {}, b, add});
}

void queue_product(std::span<float> sums, const uint32_t (&a)[4], Descriptor b) {
  const auto& lanes = exchange({a[0], a[1], a[2], a[3]});
  Product product{sums, std::nullopt, {}, b, true};
  for (unsigned down = 0; down < 2; ++down) {
    for (unsigned k = 0; k < 16; ++k) {
      const uint32_t pair = lanes[lane() / 4 * 4 + k / 2 % 4][down + k / 8 * 2];
      product.a[down][k] = widen(pair >> k % 2 * 16);
    }
  }
  current().open_products.push_back(product);
}

void commit_products() {
  current().committed_products.push_back(std::exchange(current().open_products, {}));
}

// The instruction is for a whole warp, so no lane writes to a factor that another has yet to read.
void finish_products(size_t groups_left_pending) {
  for (auto& groups = current().committed_products; groups.size() > groups_left_pending;
       groups.pop_front()) {
    for (Product& product : groups.front()) multiply(product);
  }
  exchange({});
}

}  // namespace emulator

namespace rwkvtrain::cuda {

TensorMap map_tiles(const void* activation, int64_t /*sequences*/, int64_t time, int64_t width) {
  return {{std::bit_cast<uint64_t>(activation), static_cast<uint64_t>(time),
           static_cast<uint64_t>(width)}};
}

}  // namespace rwkvtrain::cuda
