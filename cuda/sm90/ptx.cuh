#pragma once

#include "cuda/sm80/ptx.cuh"
#include "cuda/sm90/tensor_map.h"

// The sm_90a instructions that C++ cannot spell. The tests' emulator replaces this file.

namespace rwkvtrain::cuda::ptx {

// Dynamic shared memory, aligned as swizzled tiles must be.
template <class Layout>
DEVICE Layout& tile_aligned_shared() {
  extern __shared__ __align__(1024) char tile_aligned_bytes[];
  return *reinterpret_cast<Layout*>(tile_aligned_bytes);
}

// Waits until so many threads have reached one of the block's 16 barriers.
DEVICE void sync_threads(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// True for one lane of the warp, and always the same one.
DEVICE bool elect_lane() {
  uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

// Each digit of the selector picks one of the eight bytes. With 8 added, it picks that byte's sign.
DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

// Bulk copies and wgmma see a thread's writes to shared memory only after this and then a barrier.
DEVICE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// An mbarrier, each of whose phases ends when a fixed number of bulk loads have landed.
struct alignas(8) LoadBarrier {
  uint64_t bits;
};

DEVICE void initialize(LoadBarrier& barrier, int loads) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(&barrier)), "r"(loads)
               : "memory");
}

DEVICE void wait_for_loads(LoadBarrier& barrier, int phase) {
  asm volatile(
      "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra "
      "again;}" ::"r"(shared_address(&barrier)),
      "r"(phase & 1)
      : "memory");
}

DEVICE void expect_bytes(LoadBarrier& barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
      "r"(bytes)
      : "memory");
}

DEVICE void load_tile(void* target, const TensorMap& map, TileCorner at, LoadBarrier& barrier) {
  expect_bytes(barrier, kMappedTileBytes);
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(target)),
      "l"(&map), "r"(at.channel), "r"(at.token), "r"(at.sequence), "r"(shared_address(&barrier))
      : "memory");
}

DEVICE void load_bytes(void* target, const void* source, int bytes, LoadBarrier& barrier) {
  expect_bytes(barrier, bytes);
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(target)),
      "l"(source), "r"(bytes), "r"(shared_address(&barrier))
      : "memory");
}

// These two bring memory into the L2 cache.
DEVICE void prefetch_tile(const TensorMap& map, TileCorner at) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map),
               "r"(at.channel), "r"(at.token), "r"(at.sequence));
}

DEVICE void prefetch_bytes(const void* source, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
}

DEVICE void store_tile(const TensorMap& map, TileCorner at, const void* source) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(at.channel), "r"(at.token), "r"(at.sequence), "r"(shared_address(source))
      : "memory");
}

DEVICE void store_bytes(void* target, const void* source, int bytes) {
  asm volatile(
      "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
      "cp.async.bulk.commit_group;" ::"l"(target),
      "r"(shared_address(source)), "r"(bytes)
      : "memory");
}

// Waits until this thread's bulk stores have read their shared memory.
DEVICE void wait_for_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Keeps the compiler from moving a register's other uses across this point.
DEVICE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
DEVICE void pin(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }

// The same value, but what depends on it is not moved out of a loop, where it would hold registers.
DEVICE int unhoisted(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Comes between other instructions' use of registers and wgmma's.
DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all of this warp's committed groups but the newest kPending.
template <int kPending>
DEVICE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

#define RWKVTRAIN_SUMS_8(i)                                                                  \
  "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), "+f"(sums[i + 4]), \
      "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])
#define RWKVTRAIN_SUMS_16(i) RWKVTRAIN_SUMS_8(i), RWKVTRAIN_SUMS_8(i + 8)
#define RWKVTRAIN_FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define RWKVTRAIN_WGMMA_N32 \
  "wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 {" RWKVTRAIN_FIRST_16 "}, "
#define RWKVTRAIN_WGMMA_N64                                                   \
  "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" RWKVTRAIN_FIRST_16 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "

// Starts sums[64 x 2 kSums] (+)= a[64 x 16] b[2 kSums x 16]^T, for a warpgroup. The factors are
// descriptors of matrices in shared memory.
template <bool kTransposeA, bool kTransposeB, int kSums>
DEVICE void warpgroup_multiply(float (&sums)[kSums], uint64_t a, uint64_t b, bool add) {
  if constexpr (kSums == 16) {
    asm volatile("{.reg .pred p; setp.ne.b32 p, %18, 0;" RWKVTRAIN_WGMMA_N32
                 "%16, %17, p, 1, 1, %19, %20;}"
                 : RWKVTRAIN_SUMS_16(0)
                 : "l"(a), "l"(b), "r"(int{add}), "n"(int{kTransposeA}), "n"(int{kTransposeB}));
  } else {
    static_assert(kSums == 32);
    asm volatile("{.reg .pred p; setp.ne.b32 p, %34, 0;" RWKVTRAIN_WGMMA_N64
                 "%32, %33, p, 1, 1, %35, %36;}"
                 : RWKVTRAIN_SUMS_16(0), RWKVTRAIN_SUMS_16(16)
                 : "l"(a), "l"(b), "r"(int{add}), "n"(int{kTransposeA}), "n"(int{kTransposeB}));
  }
}

// The same with each warp's 16 rows of `a` in registers. It always adds.
template <bool kTransposeB, int kSums>
DEVICE void warpgroup_multiply(float (&sums)[kSums], const uint32_t (&a)[4], uint64_t b) {
  if constexpr (kSums == 16) {
    asm volatile(RWKVTRAIN_WGMMA_N32 "{%16, %17, %18, %19}, %20, 1, 1, 1, %21;"
                 : RWKVTRAIN_SUMS_16(0)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kTransposeB}));
  } else {
    static_assert(kSums == 32);
    asm volatile(RWKVTRAIN_WGMMA_N64 "{%32, %33, %34, %35}, %36, 1, 1, 1, %37;"
                 : RWKVTRAIN_SUMS_16(0), RWKVTRAIN_SUMS_16(16)
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kTransposeB}));
  }
}

#undef RWKVTRAIN_SUMS_8
#undef RWKVTRAIN_SUMS_16
#undef RWKVTRAIN_FIRST_16
#undef RWKVTRAIN_WGMMA_N32
#undef RWKVTRAIN_WGMMA_N64

}  // namespace rwkvtrain::cuda::ptx
