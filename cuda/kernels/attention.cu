#include "cuda/kernels/attention.cuh"

// A team is a group of neighbouring lanes. It keeps one row of one head in registers and loops over
// the other rows, so no matrix of scores is stored. The teams of a warp have neighbouring rows, and
// loop in step.

namespace rwkvtrain::cuda {
namespace {

using Layout = AttentionBackwardLayout;

constexpr int kThreads = 128;
constexpr int kKeysAtOnce = 4;

struct TeamRows {
  int own, first_in_warp, last_in_warp;

  DEVICE explicit TeamRows(const Team& team)
      : own(static_cast<int>(blockIdx.x) * (kThreads / team.lanes) + team.index()),
        first_in_warp(own - lane_index() / team.lanes),
        last_in_warp(first_in_warp + 32 / team.lanes - 1) {}
};

template <class T>
__global__ void __launch_bounds__(kThreads)
    attention_forward_kernel(AttentionArgs<T> args, int lanes) {
  const Team team(lanes, args.head_size);
  const TeamRows rows(team);
  const auto head = static_cast<int>(blockIdx.y);
  const Vec8 query = load(args.qkv + args.query_offset(rows.own, head) + team.channel);
  const int first = args.first_key(rows.own);
  const int last = args.last_key(rows.own);
  const int warp_last = args.last_key(rows.last_in_warp);
  const int kv_head = head / args.group;

  OnlineSoftmax softmax;
  for (int key = args.first_key(rows.first_in_warp); key <= warp_last; key += kKeysAtOnce) {
    attend_to_keys<kKeysAtOnce>(
        softmax, args, team, query,
        [&](int i) { return args.keys + args.key_offset(min(key + i, warp_last), kv_head); },
        [&](int i) { return first <= key + i && key + i <= last; });
  }
  if (rows.own >= args.rows || !team.active) return;
  store(args.out + args.out_offset(rows.own, head) + team.channel, softmax.result());
  if (team.leads() && args.log_sums != nullptr) {
    args.log_sum(rows.own, head) = softmax.log2_sum() / kLog2E;
  }
}

// One query and one key in the backward pass.
struct Pairing {
  float weight;     // after the softmax
  float d_product;  // the gradient of query . key
};

DEVICE Pairing pair_up(float product, float d_weight, float log2_sum, float mean_d_weight,
                       float scale, bool sees) {
  const float weight = sees ? fast_exp2(product * (scale * kLog2E) - log2_sum) : 0;
  return {weight, scale * weight * (d_weight - mean_d_weight)};
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    attention_queries_kernel(AttentionArgs<T> args, int lanes, Layout layout, const T* d_outs,
                             T* d_qkv) {
  const Team team(lanes, args.head_size);
  const TeamRows rows(team);
  const auto head = static_cast<int>(blockIdx.y);
  const int64_t query_offset = args.query_offset(rows.own, head) + team.channel;
  const int64_t out_offset = args.out_offset(rows.own, head) + team.channel;
  const Vec8 query = load(args.qkv + query_offset);
  const Vec8 d_out = load(d_outs + out_offset);
  const float mean_d_weight = team.dot(d_out, load(args.out + out_offset));
  const float log2_sum = args.log_sum(rows.own, head) * kLog2E;
  const int first = args.first_key(rows.own);
  const T* keys = args.keys + args.key_offset(0, head / args.group) + team.channel;

  Vec8 d_query = 0;
  const int warp_last = args.last_key(rows.last_in_warp);
  for (int j = args.first_key(rows.first_in_warp); j <= warp_last; ++j) {
    const Vec8 key = load(keys + args.key_offset(j, 0));
    const Vec8 value = load(keys + args.key_offset(j, 0) + args.kv_width);
    const float product = team.dot(query, key);
    const Pairing pair = pair_up(product, team.dot(d_out, value), log2_sum, mean_d_weight,
                                 args.scale, first <= j && j <= rows.own);
    d_query += key * pair.d_product;
  }
  if (rows.own >= args.rows || !team.active) return;
  store(d_qkv + query_offset, d_query);
  if (!team.leads()) return;
  Layout::Queries& tile = layout.queries[head * layout.tiles + rows.own / Layout::kTileRows];
  tile.log2_sum[rows.own % Layout::kTileRows] = log2_sum;
  tile.mean_d_weight[rows.own % Layout::kTileRows] = mean_d_weight;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    attention_keys_kernel(AttentionArgs<T> args, int lanes, Layout layout, const T* d_outs,
                          T* d_qkv) {
  const Team team(lanes, args.head_size);
  const TeamRows rows(team);
  const auto kv_head = static_cast<int>(blockIdx.y);
  const int64_t offset = args.key_offset(args.clamped(rows.own), kv_head) + team.channel;
  const Vec8 key = load(args.keys + offset);
  const Vec8 value = load(args.keys + offset + args.kv_width);

  Vec8 d_key = 0;
  Vec8 d_value = 0;
  for (int head = kv_head * args.group; head < (kv_head + 1) * args.group; ++head) {
    for (int i = rows.first_in_warp; i < args.rows; ++i) {
      const int first = args.first_key(i);
      if (first > rows.last_in_warp) break;
      const Layout::Queries& tile = layout.queries[head * layout.tiles + i / Layout::kTileRows];
      const Vec8 query = load(args.qkv + args.query_offset(i, head) + team.channel);
      const Vec8 d_out = load(d_outs + args.out_offset(i, head) + team.channel);
      const float product = team.dot(query, key);
      const Pairing pair =
          pair_up(product, team.dot(d_out, value), tile.log2_sum[i % Layout::kTileRows],
                  tile.mean_d_weight[i % Layout::kTileRows], args.scale,
                  first <= rows.own && rows.own <= i);
      d_key += query * pair.d_product;
      d_value += d_out * pair.weight;
    }
  }
  if (rows.own >= args.rows || !team.active) return;
  store(d_qkv + args.width + offset, d_key);
  store(d_qkv + args.width + offset + args.kv_width, d_value);
}

dim3 grid(const Attention& attention, int64_t heads) {
  return checked_grid(ceil_div(attention.out.rows, kThreads / team_size(attention.head_size)),
                      heads);
}

}  // namespace

void launch(const AttentionForward& op, const Queue& queue) {
  if (AttentionDecodeLayout::serves(op)) return launch_decode(op, queue);
  append_to_cache(op, queue);
  const Attention& attention = op.attention;
  with_type(attention.out.dtype, [&](auto type) {
    using T = decltype(type);
    launch_kernel(attention_forward_kernel<T>, grid(attention, attention.heads()), kThreads, 0,
                  queue.stream, AttentionArgs<T>(attention, op.cache),
                  team_size(attention.head_size));
  });
}

void launch(const AttentionBackward& op, const Queue& queue) {
  const Attention& attention = op.attention;
  with_type(attention.out.dtype, [&](auto type) {
    using T = decltype(type);
    const auto run = [&](auto kernel, int64_t heads) {
      launch_kernel(kernel, grid(attention, heads), kThreads, 0, queue.stream,
                    AttentionArgs<T>(attention), team_size(attention.head_size),
                    Layout(attention, queue.workspace), op.d_out.as<T>(), op.d_qkv.as<T>());
    };
    run(attention_queries_kernel<T>, attention.heads());
    run(attention_keys_kernel<T>, attention.heads() / attention.group());
  });
}

}  // namespace rwkvtrain::cuda
