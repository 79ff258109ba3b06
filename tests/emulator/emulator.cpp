#include "tests/emulator/emulator.h"

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <utility>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;  // NOLINT(readability-identifier-naming)

// swapcontext makes a system call, which would take nearly all of the time.
extern "C" void switch_stacks(void** save, void* resume);
asm(R"(
  .text
  .globl switch_stacks
switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace emulator {
namespace {

constexpr size_t kMaxThreads = 1024;
constexpr size_t kStackWords = 8192 + 40;  // off a power of two, to spread stacks over the cache

enum class Status { Ready, AtExchange, AtBarrier, Finished };

using Copies = std::vector<std::pair<void*, const void*>>;

struct Fiber {
  void* stack_pointer = nullptr;
  Status status = Status::Ready;
  unsigned exchanges = 0;
  Copies open_copies;
  std::deque<Copies> committed_copies;
};

struct alignas(1024) SharedLine {
  std::array<char, 1024> bytes;
};

struct Machine {
  std::vector<void*> stacks = std::vector<void*>(kMaxThreads * kStackWords);
  std::vector<Fiber> fibers = std::vector<Fiber>(kMaxThreads);
  std::vector<SharedLine> shared;
  std::array<std::array<Offer, 32>, 2> offers{};  // a lane can be one exchange ahead of the rest
  const std::function<void()>* kernel = nullptr;
  void* scheduler = nullptr;
} machine;

Fiber& current() { return machine.fibers[threadIdx.x]; }

void pause(Status status) {
  current().status = status;
  switch_stacks(&current().stack_pointer, machine.scheduler);
}

void fiber_main() {
  (*machine.kernel)();
  pause(Status::Finished);
}

void start_fiber(unsigned thread) {
  // What switch_stacks pops: six registers and a return address, leaving the stack aligned as after
  // a call.
  void** frame = &machine.stacks[(thread + 1) * kStackWords - 8];
  frame[6] = reinterpret_cast<void*>(fiber_main);
  Fiber& fiber = machine.fibers[thread];
  fiber.stack_pointer = frame;
  fiber.status = Status::Ready;
  fiber.exchanges = 0;
  fiber.open_copies.clear();
  fiber.committed_copies.clear();
}

// Runs a warp to the block's next barrier. Returns whether any of it is still alive.
bool run_warp(unsigned warp) {
  for (;;) {
    int exchanging = 0;
    bool alive = false;
    for (threadIdx.x = 32 * warp; threadIdx.x < 32 * (warp + 1); ++threadIdx.x) {
      if (current().status == Status::Finished) continue;
      switch_stacks(&machine.scheduler, current().stack_pointer);
      exchanging += current().status == Status::AtExchange ? 1 : 0;
      alive = alive || current().status != Status::Finished;
    }
    if (exchanging == 0) return alive;
    if (exchanging != 32) fail("only part of a warp reached a warp-wide instruction");
  }
}

void run_block(bool last_warp_first) {
  for (SharedLine& line : machine.shared) line.bytes.fill(-1);
  for (unsigned thread = 0; thread < blockDim.x; ++thread) start_fiber(thread);
  const unsigned warps = blockDim.x / 32;
  for (bool alive = true; alive;) {
    alive = false;
    for (unsigned i = 0; i < warps; ++i) {
      alive = run_warp(last_warp_first ? warps - 1 - i : i) || alive;
    }
  }
}

}  // namespace

void fail(const char* what) {
  std::fprintf(stderr, "emulator: %s\n", what);
  std::abort();
}

void run_grid(dim3 blocks, dim3 threads, size_t shared_bytes, const std::function<void()>& kernel) {
  if (threads.x == 0 || threads.x % 32 != 0 || threads.x > kMaxThreads || threads.y != 1) {
    fail("a block must be one to 32 whole warps in a line");
  }
  if (blocks.x == 0 || blocks.y == 0 || blocks.y > 65535) fail("an impossible grid");
  gridDim = blocks;
  blockDim = threads;
  machine.kernel = &kernel;
  machine.shared.resize((shared_bytes + sizeof(SharedLine) - 1) / sizeof(SharedLine));
  for (blockIdx.y = 0; blockIdx.y < blocks.y; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < blocks.x; ++blockIdx.x) run_block(blockIdx.x % 2 == 1);
  }
  machine.kernel = nullptr;
}

void* dynamic_shared_memory(size_t allowed_bytes) {
  if (machine.shared.size() * sizeof(SharedLine) > allowed_bytes) {
    fail("more shared memory than some card that runs this kernel allows");
  }
  return machine.shared.data();
}

void wait_for_block() { pause(Status::AtBarrier); }

const std::array<Offer, 32>& exchange(Offer offer) {
  std::array<Offer, 32>& offers = machine.offers[current().exchanges++ % 2];
  offers[lane()] = offer;
  pause(Status::AtExchange);
  return offers;
}

void queue_copy(void* target, const void* source) {
  current().open_copies.emplace_back(target, source);
}

void commit_copies() {
  current().committed_copies.push_back(std::exchange(current().open_copies, {}));
}

void finish_copies(size_t groups_left_pending) {
  for (auto& groups = current().committed_copies; groups.size() > groups_left_pending;
       groups.pop_front()) {
    for (const auto& [target, source] : groups.front()) std::memcpy(target, source, 16);
  }
}

}  // namespace emulator
