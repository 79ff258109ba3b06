#include "cuda/kernels/attention.cuh"

// The position is read from device memory, and the grid is made for the cache's capacity, so one
// recorded graph serves every token.

namespace rwkvtrain::cuda {
namespace {

using Layout = AttentionDecodeLayout;

constexpr int kThreads = 128;
constexpr int kDecodeThreads = 512;
constexpr int kDecodeWarps = kDecodeThreads / 32;
constexpr int kKeysAtOnce = 4;

// A block takes a row.
template <class T>
__global__ void __launch_bounds__(kThreads) append_kernel(AttentionArgs<T> args, T* cache) {
  const auto row = static_cast<int>(blockIdx.x);
  const T* source = args.qkv + args.query_offset(row, 0) + args.width;
  T* target = cache + args.key_offset(args.positions[row], 0);
  for (int channel = 8 * thread_index(); channel < 2 * args.kv_width; channel += 8 * kThreads) {
    store(target + channel, load(source + channel));
  }
}

// Leaves the sum over all of a warp's teams in each of them.
DEVICE void merge_teams(OnlineSoftmax& softmax, const Team& team) {
  const auto across_teams = [&](float value, auto combine) {
    for (int distance = team.lanes; distance < 32; distance *= 2) {
      value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    return value;
  };
  const auto plus = [](float a, float b) { return a + b; };
  softmax.raise_peak(across_teams(softmax.peak, [](float a, float b) { return fmaxf(a, b); }));
  softmax.total = across_teams(softmax.total, plus);
  softmax.weighted = each([&](int i) { return across_teams(softmax.weighted.at[i], plus); });
}

// A block takes one head and one split of the cache, whose keys it divides among its teams. The new
// key is read from qkv, so that no block waits for the one that writes it to the cache.
template <class T>
__global__ void __launch_bounds__(kDecodeThreads)
    decode_kernel(AttentionArgs<T> args, int lanes, Layout layout, T* cache) {
  const Team team(lanes, args.head_size);
  const auto head = static_cast<int>(blockIdx.y);
  const int kv_head = head / args.group;
  const int first = static_cast<int>(blockIdx.x) * Layout::kSplit;
  // An earlier kernel may still be writing the position, so this read only guides prefetching.
  const int hinted_end = min(min(first + Layout::kSplit, layout.capacity), args.positions[0]);
  for (int key = first + thread_index(); key < hinted_end; key += kDecodeThreads) {
    prefetch(args.keys + args.key_offset(key, kv_head));
    prefetch(args.keys + args.key_offset(key, kv_head) + args.kv_width);
  }
  wait_for_earlier_kernels();

  const Vec8 query = load(args.qkv + args.query_offset(0, head) + team.channel);
  const int position = args.positions[0];
  const int last = min(first + Layout::kSplit - 1, position);
  if (first > last) return;
  const T* fresh = args.qkv + args.width + args.key_offset(0, kv_head);

  OnlineSoftmax softmax;
  const int teams = kDecodeThreads / lanes;
  for (int start = first; start <= last; start += kKeysAtOnce * teams) {
    const auto key = [&](int i) { return start + i * teams + team.index(); };
    attend_to_keys<kKeysAtOnce>(
        softmax, args, team, query,
        [&](int i) {
          return key(i) < position ? args.keys + args.key_offset(key(i), kv_head) : fresh;
        },
        [&](int i) { return key(i) <= last; });
  }
  if (last == position && head % args.group == 0 && team.index() < 2 && team.active) {
    const int column = team.index() * args.kv_width + team.channel;
    store(cache + args.key_offset(position, kv_head) + column, load(fresh + column));
  }

  __shared__ float2 peaks_and_totals[kDecodeWarps];
  __shared__ Packed<float> weighted[kDecodeWarps][kMaxHeadSize / 8];
  merge_teams(softmax, team);
  if (lane_index() == 0) peaks_and_totals[warp_index()] = {softmax.peak, softmax.total};
  if (lane_index() < lanes) {
    weighted[warp_index()][lane_index()] = Packed<float>::from(softmax.weighted);
  }
  __syncthreads();
  if (team.index() != 0 || !team.active) return;

  OnlineSoftmax merged;
#pragma unroll
  for (int warp = 0; warp < kDecodeWarps; ++warp) {
    merged.peak = fmaxf(merged.peak, peaks_and_totals[warp].x);
  }
#pragma unroll 4
  for (int warp = 0; warp < kDecodeWarps; ++warp) {
    const float shrink = fast_exp2(peaks_and_totals[warp].x - merged.peak);
    merged.total += peaks_and_totals[warp].y * shrink;
    merged.weighted += weighted[warp][lane_index()].unpack() * shrink;
  }
  if (layout.splits == 1) {
    return store(args.out + args.out_offset(0, head) + team.channel, merged.result());
  }
  const int64_t part = head * layout.splits + blockIdx.x;
  store(layout.outs + part * args.head_size + team.channel, merged.result());
  if (team.leads()) layout.log_sums[part] = merged.log2_sum();
}

// Each split's result counts as one value, whose score is the log of its sum.
template <class T>
__global__ void __launch_bounds__(kThreads)
    merge_splits_kernel(AttentionArgs<T> args, Layout layout) {
  wait_for_earlier_kernels();
  const int column = 8 * static_cast<int>(global_thread_index());
  if (column >= args.width) return;
  const int64_t first = column / args.head_size * layout.splits;
  const int64_t last = first + args.positions[0] / Layout::kSplit;
  OnlineSoftmax softmax;
#pragma unroll 4
  for (int64_t part = first; part <= last; ++part) {
    softmax.raise_peak(layout.log_sums[part]);
    softmax.add(layout.log_sums[part],
                load(layout.outs + part * args.head_size + column % args.head_size));
  }
  store(args.out + column, softmax.result());
}

}  // namespace

void append_to_cache(const AttentionForward& op, const Queue& queue) {
  if (!op.cache) return;
  with_type(op.cache.dtype, [&](auto type) {
    using T = decltype(type);
    launch_kernel(append_kernel<T>, static_cast<unsigned>(op.attention.out.rows), kThreads, 0,
                  queue.stream, AttentionArgs<T>(op.attention, op.cache), op.cache.as<T>());
  });
}

void launch_decode(const AttentionForward& op, const Queue& queue) {
  const Layout layout(op, queue.workspace);
  with_type(op.cache.dtype, [&](auto type) {
    using T = decltype(type);
    const AttentionArgs<T> args(op.attention, op.cache);
    launch_kernel_early(decode_kernel<T>, checked_grid(layout.splits, args.heads), kDecodeThreads,
                        queue.stream, args, team_size(args.head_size), layout, op.cache.as<T>());
    if (layout.splits == 1) return;
    launch_kernel_early(merge_splits_kernel<T>, blocks_for(args.width, 8 * kThreads), kThreads,
                        queue.stream, args, layout);
  });
}

}  // namespace rwkvtrain::cuda
