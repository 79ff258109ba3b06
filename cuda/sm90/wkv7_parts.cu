#include "cuda/sm90/wkv7_parts.h"

#include "cuda/sm80/scan.h"
#include "cuda/sm90/chunk.cuh"
#include "cuda/sm90/inverse.cuh"

// A part takes its first state X to X matrix + offset. A block finds both by walking through the
// part with no outputs: eight token warps prepare each chunk, one warpgroup carries the offset from
// zero, and another the matrix from the identity. The two passes have the same form:
//   forward    U^T = (S A'^T + V^T Lk^T) J^T     S  = (S + U^T B' + V^T K') diag(decay)
//   backward   Z^T = (D B'^T + dY^T Mb) J        dS = D + Z^T A' + dY^T R'
// The matrix has no terms in V or dY.

namespace rwkvtrain::cuda {
namespace {

constexpr int kProductThreads = 2 * kWarpgroupThreads;
constexpr int kThreads = kChunkThreads + kProductThreads;

// The first layer's forward has no value_mix or v_first.
enum Input { kDecay, kK, kRate, kV, kValueMix, kVFirst, kInputs, kR = kV, kGate, kDOut };

struct Maps {
  TensorMap inputs[kInputs];
};

// At kExchange the token warps have prepared a chunk, and the product warps have multiplied the one
// before it.
enum Barrier { kExchange, kTokenWarps, kProductWarps };

struct alignas(1024) Loaded {
  Tile inputs[kInputs];
  Tile standardized;  // these two for the backward pass alone
  TokenSums sums;
  ptx::LoadBarrier barrier;
};

struct alignas(1024) Stage {
  Tile a, b;
  Tile keys, values;   // K' and V, or R' and dY
  float decay[kSize];  // over the whole chunk
};

struct Shared {
  Loaded loaded[2];
  Stage stages[2];
  Tile lb;
  Tile coupling;  // Lk or Mb
  InverseBlocks inverse;
  WarpSums gate_sums;
  HeadVectors vectors;
};
static_assert(sizeof(Shared) <= kMaxHopperSharedBytes);

template <bool kBackward>
DEVICE int load_count(const Args& wkv) {
  if (kBackward) return kInputs + 2;
  return wkv.mixes_values() ? kInputs : kValueMix;
}

template <bool kBackward>
DEVICE int chunk_at(const Head& head, int step) {
  return kBackward ? head.end - 1 - step : head.begin + step;
}

// V, or dY, of the thread's token n.
template <bool kBackward>
DEVICE Vec8 values_of(const Args& wkv, const TokenSlice& slice, Loaded& loaded, int n) {
  const auto input = [&](Input which) { return fetch(own_piece(loaded.inputs[which], n)); };
  if constexpr (kBackward) {
    const GroupNorm norm(load(own_piece(loaded.standardized, n)),
                         loaded.sums.inverse_deviation[own_token(n)]);
    return norm.backward(wkv, slice, input(kDOut).unpack() * input(kGate).unpack());
  } else {
    if (!wkv.mixes_values()) return input(kV).unpack();
    return Values<Bf16>{input(kV), input(kValueMix), input(kVFirst)}.mixed(wkv, slice);
  }
}

// Turns the loaded inputs into a stage. Calls reload() once all have been read.
template <bool kBackward, ResetMode kMode, class Reload>
DEVICE void prepare(const Args& wkv, const Chunk& chunk, Loaded& loaded, WarpSums& gate_sums,
                    Stage& stage, Reload reload) {
  const auto input = [&](Input which, int n) { return fetch(own_piece(loaded.inputs[which], n)); };
  const Restarts restarts = chunk.restarts<kMode>(wkv);
  const Vec8 values[] = {values_of<kBackward>(wkv, chunk.slice(0), loaded, 0),
                         values_of<kBackward>(wkv, chunk.slice(1), loaded, 1)};
  Packed<Bf16> k[kOwnTokens], rate[kOwnTokens], r[kOwnTokens] = {};
#pragma unroll
  for (int n = 0; n < kOwnTokens; ++n) {
    k[n] = input(kK, n);
    rate[n] = input(kRate, n);
    if (kBackward) r[n] = input(kR, n);
  }
  TokenPair<Vec8> gates = decay_gates(wkv, chunk, {input(kDecay, 0), input(kDecay, 1)});
#pragma unroll
  for (int n = 0; n < kOwnTokens; ++n) store(own_piece(stage.values, n), values[n]);
  const auto earlier_gates =
      sum_beyond<false, kMode>(gate_sums, restarts, gates.first, gates.second);
  ptx::sync_threads(kTokenWarps, kChunkThreads);
  reload();

  const auto keys_of = [&](int n) {
    return Keys(wkv, chunk.slice(n), k[n].unpack(), rate[n].unpack());
  };
  const Keys keys[] = {keys_of(0), keys_of(1)};
  RunningDecay decay(earlier_gates.result());
#pragma unroll
  for (int n = 0; n < kOwnTokens; ++n) {
    decay.restart(restarts, n);
    store(own_piece(stage.a, n), -keys[n].unit * decay.kept);
    decay.pass(gates.take());
    const Vec8 undone = decay.undone();
    store(own_piece(stage.b, n), keys[n].unit * keys[n].rate * undone);
    store(own_piece(stage.keys, n), kBackward ? r[n].unpack() * decay.kept : keys[n].key * undone);
  }
  if (own_token(kOwnTokens - 1) == kSize - 1) store(stage.decay + 8 * channel_group(), decay.kept);
}

template <bool kBackward, ResetMode kMode>
DEVICE void run_token_warps(const Args& args, const FusedWkv7Layout& layout, const Head& head,
                            const Maps& maps, Shared& shared) {
  const int warp = uniform_warp_index();
  const int steps = head.end - head.begin;
  const auto start_loading = [&](int step) {
    if (step >= steps || warp >= load_count<kBackward>(args) || !ptx::elect_lane()) return;
    Loaded& loaded = shared.loaded[step & 1];
    const int number = chunk_at<kBackward>(head, step);
    const SavedChunk& saved = head.saved(layout, number);
    if (warp < kInputs) {
      ptx::load_tile(&loaded.inputs[warp], maps.inputs[warp], head.corner(number), loaded.barrier);
    } else if (warp == kInputs) {
      ptx::load_bytes(&loaded.standardized, &saved.standardized, sizeof(Tile), loaded.barrier);
    } else {
      ptx::load_bytes(&loaded.sums, &saved.sums, sizeof(TokenSums), loaded.barrier);
    }
  };
  start_loading(0);
  start_loading(1);
  const Args wkv = shared.vectors.stage(args, head.chunk(args, 0));
  ptx::commit_copies();
  ptx::wait_for_copies<0>();
  ptx::sync_threads(kTokenWarps, kChunkThreads);

  for (int step = 0; step < steps; ++step) {
    Loaded& loaded = shared.loaded[step & 1];
    ptx::wait_for_loads(loaded.barrier, step / 2);
    prepare<kBackward, kMode>(wkv, head.chunk(wkv, chunk_at<kBackward>(head, step)), loaded,
                              shared.gate_sums, shared.stages[step & 1],
                              [&] { start_loading(step + 2); });
    ptx::publish_shared();
    sync_roles(kExchange, kThreads);
  }
}

// The matrix's warpgroup makes Lb, and the offset's makes Lk or Mb.
template <bool kBackward, bool kOffset>
DEVICE void make_interaction(Shared& shared, const Stage& stage, int band, Resets resets) {
  constexpr bool kMakesMb = kOffset && kBackward;
  constexpr bool kMakesLk = kOffset && !kBackward;
  Accumulator<kSize> product;
  begin_products();
  product.set(plain(kMakesMb ? stage.keys : stage.a), plain(kMakesLk ? stage.keys : stage.b));
  ptx::commit_products();
  finish_products(product);
  share_rows(kOffset ? shared.coupling : shared.lb, band,
             causal_rows(product, band, !kMakesMb, resets));
}

// Takes the offset or the matrix through one chunk. Resets go to `initial`, or to zero if it is
// null.
template <bool kBackward, ResetMode kMode, bool kOffset>
DEVICE void advance(Shared& shared, const Stage& stage, int band, Resets resets,
                    const float* initial, Accumulator<kSize>& state) {
  const Tile& reader = kBackward ? stage.b : stage.a;
  const Tile& writer = kBackward ? stage.a : stage.b;
  const uint64_t seeing = seeing_incoming_state(resets);
  const uint64_t reaching = reaching_outgoing_state(resets);
  make_interaction<kBackward, kOffset>(shared, stage, band, resets);
  if constexpr (kBackward) decay_state(state, stage.decay);

  Band rows = rounded(state);
  Accumulator<kSize> sums{};
  begin_products(rows, sums);
  sums.add(rows, plain(reader));
  ptx::commit_products();
  if constexpr (!kOffset) {
    __syncwarp();
    share_block(shared.inverse, band, band, invert(block_of(shared.lb, band, band)));
  }
  finish_products(sums);
  if (resets.bits != 0) {
    keep_tokens(sums, kBackward ? reaching : seeing);
    if constexpr (kOffset && kMode == ResetMode::ToInitialState) {
      read_initial(sums, Restarts{resets, initial}.state_rows(band), plain(reader), ~seeing);
    }
    read_state(state, initial, ptx::unhoisted(band));
  }
  ptx::publish_shared();
  ptx::sync_threads(kProductWarps, kProductThreads);

  if constexpr (kOffset) {
    begin_products(sums);
    if constexpr (kBackward) {
      sums.add(transposed(stage.values), transposed(shared.coupling));
    } else {
      sums.add(transposed(stage.values), plain(shared.coupling));
    }
    ptx::commit_products();
    finish_products(sums);
  }
  const auto lasting = [&](const Band& all) {
    const uint64_t tokens = kBackward ? seeing : reaching;
    return kMode == ResetMode::Never ? all : masked(all, tokens, tokens);
  };
  Band solved = lasting(
      substitute<kBackward>(shared.lb, shared.inverse, [&](int i) { return sums.block(i); }));
  if constexpr (kOffset) {
    Band values = lasting(columns_of(stage.values, band));
    begin_products(solved, values, state);
    state.add(values, transposed(stage.keys));
  } else {
    begin_products(solved, state);
  }
  state.add(solved, transposed(writer));
  ptx::commit_products();
  finish_products(state);
  if constexpr (!kBackward) decay_state(state, stage.decay);
}

// The first part's offset includes the head's first state, so its matrix is never read.
template <bool kBackward, ResetMode kMode, bool kOffset>
DEVICE void run_product_warps(const Args& wkv, const FusedWkv7Layout& layout, const Head& head,
                              Shared& shared, const float* first_states) {
  const int band = uniform_warp_index() % kBlocks;
  Accumulator<kSize> state;
  if constexpr (kOffset) {
    const float* first = first_state(first_states, kBackward ? nullptr : wkv.initial_state,
                                     head.index, wkv.heads, kSize * kSize);
    read_state(state, head.turn == 0 ? first : nullptr, band);
  } else {
#pragma unroll
    for (int n = 0; n < state.kValues; ++n) {
      state.at[n] = 16 * band + state.row(n) == state.column(n) ? 1 : 0;
    }
  }
  const float* initial = kOffset && kMode == ResetMode::ToInitialState
                             ? wkv.initial_state + head.head * kSize * kSize
                             : nullptr;
  for (int step = 0; step < head.end - head.begin; ++step) {
    const Resets resets =
        head.chunk(wkv, chunk_at<kBackward>(head, step)).template resets<kMode>(wkv);
    sync_roles(kExchange, kThreads);
    advance<kBackward, kMode, kOffset>(shared, shared.stages[step & 1], band, resets, initial,
                                       state);
  }
  ChunkedWkv7Layout::PartMap& map = head.part_map(layout, head.turn);
  write_state(state, kOffset ? map.offset : map.matrix, band);
}

template <bool kBackward, ResetMode kMode>
__global__ void __launch_bounds__(kThreads, 1)
    map_part_kernel(Schedule schedule, Args wkv, FusedWkv7Layout layout,
                    const __grid_constant__ Maps maps, const float* first_states) {
  Shared& shared = ptx::tile_aligned_shared<Shared>();
  const Head head(wkv, layout, schedule);
  if (thread_index() < 2) {
    ptx::initialize(shared.loaded[thread_index()].barrier, load_count<kBackward>(wkv));
  }
  ptx::publish_shared();
  sync_roles(kExchange, kThreads);
  const int warp = uniform_warp_index();
  if (warp < kChunkWarps) {
    run_token_warps<kBackward, kMode>(wkv, layout, head, maps, shared);
  } else if (warp < kChunkWarps + kBlocks) {
    run_product_warps<kBackward, kMode, true>(wkv, layout, head, shared, first_states);
  } else {
    run_product_warps<kBackward, kMode, false>(wkv, layout, head, shared, first_states);
  }
}

// Nothing follows the last part, so it needs no map.
template <class Kernel>
void map_and_join(Kernel kernel, const Args& wkv, const FusedWkv7Layout& layout,
                  const Schedule& schedule, const Maps& maps, const Tensor& first_states,
                  const Queue& queue) {
  launch_kernel(kernel, schedule.heads * (schedule.parts - 1), kThreads, sizeof(Shared),
                queue.stream, schedule, wkv, layout, maps, first_states.as<float>());
  join_parts(layout.part_maps, schedule.heads, schedule.parts, queue);
}

}  // namespace

void find_part_states(const Wkv7Forward& op, const FusedWkv7Layout& layout,
                      const Schedule& schedule, const Queue& queue) {
  if (schedule.parts == 1) return;
  const Wkv7Projections& in = op.wkv.in;
  const auto map = [&](const Tensor& activation) { return map_tiles(op.wkv, activation); };
  const Maps maps{
      {map(in.decay), map(in.k), map(in.rate), map(in.v), map(in.value_mix), map(op.wkv.v_first)}};
  const Args wkv(op.wkv);
  with_reset_mode(wkv, [&](auto mode) {
    map_and_join(map_part_kernel<false, decltype(mode)::value>, wkv, layout, schedule, maps,
                 op.state_in, queue);
  });
}

// No gradient passes a reset, so the state to which it goes does not matter here.
void find_part_states(const Wkv7Backward& op, const FusedWkv7Layout& layout,
                      const Schedule& schedule, const Queue& queue) {
  if (schedule.parts == 1) return;
  const Wkv7Projections& in = op.wkv.in;
  const auto map = [&](const Tensor& activation) { return map_tiles(op.wkv, activation); };
  const Maps maps{{map(in.decay), map(in.k), map(in.rate), map(in.r), map(in.gate), map(op.d_out)}};
  const Args wkv(op.wkv);
  map_and_join(wkv.resets != nullptr ? map_part_kernel<true, ResetMode::ToZero>
                                     : map_part_kernel<true, ResetMode::Never>,
               wkv, layout, schedule, maps, op.d_state_out, queue);
}

}  // namespace rwkvtrain::cuda
