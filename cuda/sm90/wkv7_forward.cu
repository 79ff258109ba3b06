#include "cuda/sm90/chunk.cuh"
#include "cuda/sm90/inverse.cuh"
#include "cuda/sm90/wkv7.h"
#include "cuda/sm90/wkv7_parts.h"

// Warps have two roles. Eight token warps prepare a chunk's operands and finish its outputs. One
// warpgroup holds the state and does the products, a chunk behind the preparation and a chunk ahead
// of the finishing.

namespace rwkvtrain::cuda {
namespace {

constexpr int kThreads = kChunkThreads + kWarpgroupThreads;

// The first layer has none of the last two.
enum Input { kDecay, kK, kRate, kR, kV, kGate, kValueMix, kVFirst, kInputs };

struct Maps {
  TensorMap inputs[kInputs];
};

// At kExchange the token warps have prepared a chunk, and the product warps have multiplied the one
// before it.
enum Barrier { kExchange, kTokenWarps, kProductWarps };

// What the two roles hand each other for one chunk.
struct alignas(1024) Stage {
  ChunkInputs in;
  Tile y;
  float self[kSize];   // r . k
  float decay[kSize];  // over the whole chunk
  WarpSums gate_sums;
};

struct Shared {
  Tile inputs[kInputs];
  Stage stages[2];
  Tile lb, lk, mb, mk;
  Recall recall;
  HeadVectors vectors;
  ptx::LoadBarrier loaded;
};
static_assert(sizeof(Shared) <= kMaxHopperSharedBytes);

DEVICE int input_count(const Args& wkv) { return wkv.mixes_values() ? kInputs : kValueMix; }

// What a thread keeps from a chunk's preparation for its finishing.
struct Pending {
  Packed<Bf16> gate[kOwnTokens];
  float bonus[kOwnTokens];
};

// Writes a number for each of the thread's two tokens.
DEVICE void put_own(float (&by_token)[kSize], float first, float second) {
  if (channel_group() == 0) *reinterpret_cast<float2*>(by_token + own_token(0)) = {first, second};
}

// Turns the loaded inputs into R', A', B', K' and V. Calls reload() once all have been read.
template <ResetMode kMode, class Reload>
DEVICE Pending prepare(const Args& wkv, const Chunk& chunk, Tile (&inputs)[kInputs], Stage& stage,
                       TokenSums& saved, Reload reload) {
  const Restarts restarts = chunk.restarts<kMode>(wkv);
  Packed<Bf16> raw[kOwnTokens][kInputs] = {};
#pragma unroll
  for (int i = 0; i < kInputs; ++i) {
#pragma unroll
    for (int n = 0; n < kOwnTokens; ++n) {
      if (i < input_count(wkv)) raw[n][i] = fetch(own_piece(inputs[i], n));
    }
  }
  TokenPair<Vec8> gates = decay_gates(wkv, chunk, {raw[0][kDecay], raw[1][kDecay]});
  const auto earlier_gates =
      sum_beyond<false, kMode>(stage.gate_sums, restarts, gates.first, gates.second);
  ptx::sync_threads(kTokenWarps, kChunkThreads);
  reload();

  // Both tokens go through each step together. After a store to shared memory, the vectors would
  // have to be read again.
  const TokenSlice slices[] = {chunk.slice(0), chunk.slice(1)};
  const auto keys_of = [&](int n) {
    return Keys(wkv, slices[n], raw[n][kK].unpack(), raw[n][kRate].unpack());
  };
  const Keys keys[] = {keys_of(0), keys_of(1)};
  RunningDecay decay(earlier_gates.result());
  Pending pending;
  float self[kOwnTokens];
#pragma unroll
  for (int n = 0; n < kOwnTokens; ++n) {
    const Vec8 r = raw[n][kR].unpack();
    self[n] = slices[n].head_sum(r * keys[n].key);
    pending.bonus[n] = keys[n].bonus(wkv, slices[n], r);
    pending.gate[n] = raw[n][kGate];
    const Values<Bf16> values{raw[n][kV], raw[n][kValueMix], raw[n][kVFirst]};
    raw[n][kV] = Packed<Bf16>::from(values.mixed(wkv, slices[n]));
  }
#pragma unroll
  for (int n = 0; n < kOwnTokens; ++n) {
    *reinterpret_cast<Packed<Bf16>*>(own_piece(stage.in.v, n)) = raw[n][kV];
    decay.restart(restarts, n);
    store_scaled_keys(stage.in, n, raw[n][kR].unpack(), keys[n], gates.take(), decay);
  }
  put_own(stage.self, self[0], self[1]);
  put_own(saved.to_unit, keys[0].to_unit, keys[1].to_unit);
  put_own(saved.bonus, pending.bonus[0], pending.bonus[1]);
  if (own_token(kOwnTokens - 1) == kSize - 1) store(stage.decay + 8 * channel_group(), decay.kept);
  return pending;
}

// The GroupNorm, the bonus term and the gate.
DEVICE void finish(const Args& wkv, const Chunk& chunk, Stage& stage, const Pending& pending,
                   SavedChunk& saved, Bf16* out) {
  const auto norm_of = [&](int n) {
    return GroupNorm(chunk.slice(n), load(own_piece(stage.y, n)));
  };
  const GroupNorm norms[] = {norm_of(0), norm_of(1)};
  Vec8 outputs[kOwnTokens];
#pragma unroll
  for (int n = 0; n < kOwnTokens; ++n) {
    const Vec8 bonus_term = load(own_piece(stage.in.v, n)) * pending.bonus[n];
    outputs[n] = (norms[n].output(wkv, chunk.slice(n)) + bonus_term) * pending.gate[n].unpack();
  }
#pragma unroll
  for (int n = 0; n < kOwnTokens; ++n) {
    store(own_piece(saved.standardized, n), norms[n].z);
    chunk.slice(n).store(out, outputs[n]);
  }
  put_own(saved.sums.inverse_deviation, norms[0].inverse_deviation, norms[1].inverse_deviation);
}

template <ResetMode kMode>
DEVICE void run_token_warps(const Args& args, const FusedWkv7Layout& layout, const Head& head,
                            const Maps& maps, Shared& shared, Bf16* out) {
  const int warp = uniform_warp_index();
  const auto start_loading = [&](int number) {
    if (number < head.end && warp < input_count(args) && ptx::elect_lane()) {
      ptx::load_tile(&shared.inputs[warp], maps.inputs[warp], head.corner(number), shared.loaded);
    }
  };
  start_loading(head.begin);
  const Args wkv = shared.vectors.stage(args, head.chunk(args, 0));
  ptx::commit_copies();
  ptx::wait_for_copies<0>();
  ptx::sync_threads(kTokenWarps, kChunkThreads);

  Pending newest{};
  for (int number = head.begin; number <= head.end; ++number) {
    const Pending previous = newest;
    if (number < head.end) {
      ptx::wait_for_loads(shared.loaded, number - head.begin);
      newest =
          prepare<kMode>(wkv, head.chunk(wkv, number), shared.inputs, shared.stages[number & 1],
                         head.saved(layout, number).sums, [&] { start_loading(number + 1); });
      ptx::publish_shared();
    }
    sync_roles(kExchange, kThreads);
    if (const int done = number - 1; done >= head.begin) {
      finish(wkv, head.chunk(wkv, done), shared.stages[done & 1], previous,
             head.saved(layout, done), out);
    }
  }
}

// Makes Lb, Lk, Mb, Mk and J's diagonal blocks.
DEVICE void make_interactions(Shared& shared, const Stage& stage, int band, Resets resets) {
  const ChunkInputs& in = stage.in;
  Accumulator<kSize> with_b, with_k;
  const auto start = [&](const Tile& reader) {
    begin_products();
    with_b.set(plain(reader), plain(in.b));
    with_k.set(plain(reader), plain(in.k));
    ptx::commit_products();
  };
  start(in.a);
  finish_products(with_b, with_k);
  share_rows(shared.lb, band, causal_rows(with_b, band, true, resets));
  share_rows(shared.lk, band, causal_rows(with_k, band, true, resets));
  __syncwarp();
  const Block diagonal = block_of(shared.lb, band, band);
  start(in.r);
  share_block(shared.recall.inverse, band, band, invert(diagonal));
  finish_products(with_b, with_k);
  share_rows(shared.mb, band, causal_rows(with_b, band, false, resets));
  share_rows(shared.mk, band, causal_rows(with_k, band, false, resets));

  // Mk's diagonal comes from before the rounding of R' and K'. After a reset it is all of y, and
  // the GroupNorm magnifies its error where it is small.
  __syncwarp();
  if (const int token = 16 * band + lane_index(); lane_index() < 16) {
    narrow(row_piece(shared.mk, token, token / 8) + token % 8, stage.self[token]);
  }
}

// U = J (A' S^T + Lk V);  Y = R' S^T + Mb U + Mk V;  S = (S + U^T B' + V^T K') diag(decay)
// U and Y are held transposed, so that a warp has 16 value channels of them as it has of S.
// Resets go to `initial`, or to zero if that is null.
template <ResetMode kMode>
DEVICE void advance(Shared& shared, Stage& stage, int band, Resets resets, const float* initial,
                    Accumulator<kSize>& state) {
  const ChunkInputs& in = stage.in;
  Accumulator<kSize> recalled, y;
  begin_products();
  recalled.set(plain(shared.recall.state), plain(in.a));
  y.set(plain(shared.recall.state), plain(in.r));
  if constexpr (kMode != ResetMode::Never) {
    ptx::commit_products();
    finish_products(recalled, y);
    if (resets.bits != 0) {
      keep_tokens(recalled, seeing_incoming_state(resets));
      keep_tokens(y, seeing_incoming_state(resets));
      if constexpr (kMode == ResetMode::ToInitialState) {
        const Band rows = Restarts{resets, initial}.state_rows(band);
        read_initial(recalled, rows, plain(in.a), ~seeing_incoming_state(resets));
        read_initial(y, rows, plain(in.r), ~seeing_incoming_state(resets));
      }
      read_state(state, initial, ptx::unhoisted(band));
    }
    begin_products(recalled, y);
  }
  recalled.add(transposed(in.v), plain(shared.lk));
  y.add(transposed(in.v), plain(shared.mk));
  ptx::commit_products();
  finish_products(recalled, y);

  Band u =
      substitute<false>(shared.lb, shared.recall.inverse, [&](int i) { return recalled.block(i); });
  Band lasting_u = u;
  Band lasting_v = columns_of(in.v, band);
  if constexpr (kMode != ResetMode::Never) {
    const uint64_t lasting = reaching_outgoing_state(resets);
    lasting_u = masked(lasting_u, lasting, lasting);
    lasting_v = masked(lasting_v, lasting, lasting);
  }
  begin_products(u, lasting_u, lasting_v, state);
  y.add(u, plain(shared.mb));
  ptx::commit_products();
  state.add(lasting_u, transposed(in.b));
  state.add(lasting_v, transposed(in.k));
  ptx::commit_products();
  finish_products<1>(y);
  share_columns(stage.y, band, rounded(y));
  finish_products(state);
  decay_state(state, stage.decay);
}

// The state stays in fp32, and only the products' factors are rounded.
template <ResetMode kMode>
DEVICE void run_product_warps(const Args& wkv, const FusedWkv7Layout& layout, const Head& head,
                              Shared& shared, const float* state_in, float* state_out) {
  const int band = uniform_warp_index() % kBlocks;
  Accumulator<kSize> state;
  const float* first =
      first_state(state_in, wkv.initial_state, head.index, wkv.heads, kSize * kSize);
  read_state(state, head.state_before(layout, first), band);

  const float* initial =
      kMode == ResetMode::ToInitialState ? wkv.initial_state + head.head * kSize * kSize : nullptr;

  for (int number = head.begin; number < head.end; ++number) {
    Stage& stage = shared.stages[number & 1];
    SavedChunk& saved = head.saved(layout, number);
    const Resets resets = head.chunk(wkv, number).resets<kMode>(wkv);
    sync_roles(kExchange, kThreads);
    share_rows(shared.recall.state, band, rounded(state));
    make_interactions(shared, stage, band, resets);
    ptx::publish_shared();
    ptx::sync_threads(kProductWarps, kWarpgroupThreads);
    if (band == 0 && ptx::elect_lane()) {
      ptx::store_bytes(&saved.recall, &shared.recall, sizeof(Recall));
      saved.sums.resets = resets.bits;
      saved.sums.unused = 0;
    }
    advance<kMode>(shared, stage, band, resets, initial, state);
    ptx::wait_for_stores();
  }
  sync_roles(kExchange, kThreads);
  if (float* last = head.state_after(layout, state_out)) write_state(state, last, band);
}

template <ResetMode kMode>
__global__ void __launch_bounds__(kThreads, 1)
    fused_forward_kernel(Schedule schedule, Args wkv, FusedWkv7Layout layout,
                         const __grid_constant__ Maps maps, Bf16* out, const float* state_in,
                         float* state_out) {
  Shared& shared = ptx::tile_aligned_shared<Shared>();
  const Head head(wkv, layout, schedule);
  head.start();
  if (thread_index() == 0) ptx::initialize(shared.loaded, input_count(wkv));
  ptx::publish_shared();
  sync_roles(kExchange, kThreads);
  if (uniform_warp_index() < kChunkWarps) {
    run_token_warps<kMode>(wkv, layout, head, maps, shared, out);
  } else {
    run_product_warps<kMode>(wkv, layout, head, shared, state_in, state_out);
  }
}

}  // namespace

void launch_fused(const Wkv7Forward& op, const Queue& queue) {
  const Wkv7Shape shape = op.wkv.shape();
  const Wkv7Projections& in = op.wkv.in;
  const auto map = [&](const Tensor& activation) { return map_tiles(op.wkv, activation); };
  const Maps maps{{map(in.decay), map(in.k), map(in.rate), map(in.r), map(in.v), map(in.gate),
                   map(in.value_mix), map(op.wkv.v_first)}};
  const Args wkv(op.wkv);
  const FusedWkv7Layout layout(shape, op.wkv.saved.data, queue.workspace);
  const Schedule schedule(shape, /*backward=*/false);
  find_part_states(op, layout, schedule, queue);
  with_reset_mode(wkv, [&](auto mode) {
    launch_scheduled(fused_forward_kernel<decltype(mode)::value>, schedule, kThreads,
                     sizeof(Shared), queue, wkv, layout, maps, op.out.as<Bf16>(),
                     op.state_in.as<float>(), op.state_out.as<float>());
  });
}

}  // namespace rwkvtrain::cuda
