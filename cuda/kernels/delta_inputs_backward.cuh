#pragma once

#include "cuda/kernels/delta_layout.h"
#include "cuda/kernels/delta_math.cuh"

// The last stage of DeltaBackward, whichever kernels ran the recurrence: through the gates and the
// normalisation, adding up the value heads that share a key head.

namespace rwkvtrain::cuda {

// What the recurrence hands back for eight key channels of one value head. Where the head has one
// gate, only the sums of the last two over the head matter.
struct KeyGradients {
  Vec8 q = 0, k = 0;  // without the gradient through their norms
  Vec8 log_erase = 0, log_decay = 0;
};

// `Source` has keys(rule, row, head, channel, query_scale, key_scale) and values(offset), which is
// the gradient of write * v. Its prefetch_row(rule, row, head, channel) may prefetch what those
// read.
template <class T, class Source, bool kByChannel>
__global__ void __launch_bounds__(kStripThreads)
    delta_inputs_backward_kernel(DeltaArgs<T> rule, Source source, DeltaPointers<T> d,
                                 DeltaSums sums) {
  rule.by_channel = kByChannel;  // makes it a compile-time constant
  const HeadStrip strip(rule.rows, rule.key_heads, rule.keys);
  const int first_head = strip.head * rule.group;
  const int channel = strip.real ? strip.within : 0;
  float* const head_biases = sums.dt_bias + int64_t{blockIdx.x} * rule.heads;
  float* const head_rates = sums.a_log + int64_t{blockIdx.x} * rule.heads;
  Vec8 d_bias = 0;
  Vec8 d_rate = 0;

  for (int row = strip.first_row; row < strip.end_row; ++row) {
    // Prefetches all that this row reads below, so that it waits for memory only once.
    source.prefetch_row(rule, row, first_head, channel);
    if (channel < rule.values) {
      prefetch(rule.in.qkv + rule.value_at(row, first_head) + channel);
      if (kByChannel) prefetch(rule.in.write + rule.by_value(row, first_head) + channel);
    }
    const int64_t gates = rule.gate_at(row, first_head) + (kByChannel ? channel : 0);
    prefetch(rule.in.decay + gates);
    prefetch(rule.in.erase + gates);

    const Vec8 q = strip.load(rule.in.qkv + rule.query_at(row, first_head));
    const Vec8 k = strip.load(rule.in.qkv + rule.key_at(row, first_head));
    const float q_to_unit = to_unit(strip.head_sum(q * q));
    const float k_to_unit = to_unit(strip.head_sum(k * k));
    KeyGradients total;
    for (int head = first_head; head < first_head + rule.group; ++head) {
      KeyGradients own;
      if (strip.real) {
        own = source.keys(rule, row, head, channel, q_to_unit * rule.query_scale, k_to_unit);
      }
      total = {total.q + own.q, total.k + own.k, total.log_erase + own.log_erase,
               total.log_decay + own.log_decay};

      for (int c = strip.within; strip.real_head && c < rule.values; c += 8 * strip.lanes) {
        const Vec8 write = rule.write(row, head, c);
        const Vec8 d_value = source.values(rule.by_value(row, head) + c) * write;
        const Vec8 d_log_write = d_value * load(rule.in.qkv + rule.value_at(row, head) + c);
        store(d.qkv + rule.value_at(row, head) + c, d_value);
        if (rule.by_channel) {
          store(d.write + rule.by_value(row, head) + c, d_log_write * (1 - write));
        }
        own.log_erase += d_log_write;
      }
      if (rule.by_channel) continue;

      const float d_log_erase = strip.head_sum(own.log_erase);
      const float d_log_decay = strip.head_sum(own.log_decay);
      if (!strip.leads()) continue;
      const Vec8 input = rule.decay_input(row, head, 0);
      const float d_decay = -d_log_decay * rule.rate(head) * sigmoid(input).at[0];
      narrow(d.erase + rule.gate_at(row, head), d_log_erase * (1 - rule.erase(row, head, 0).at[0]));
      narrow(d.decay + rule.gate_at(row, head), d_decay);
      const bool first = row == strip.first_row;
      head_biases[head] = (first ? 0 : head_biases[head]) + d_decay;
      head_rates[head] =
          (first ? 0 : head_rates[head]) + d_log_decay * rule.log_decay(input, head).at[0];
    }

    strip.store(d.qkv + rule.query_at(row, first_head),
                total.q - q * (strip.head_sum(q * total.q) * q_to_unit * q_to_unit));
    strip.store(d.qkv + rule.key_at(row, first_head),
                total.k - k * (strip.head_sum(k * total.k) * k_to_unit * k_to_unit));
    if (!rule.by_channel) continue;
    const Vec8 input = rule.decay_input(row, first_head, channel);
    const Vec8 d_decay = total.log_decay * sigmoid(input) * -rule.rate(first_head);
    strip.store(d.erase + rule.gate_at(row, first_head),
                total.log_erase * (1 - rule.erase(row, first_head, channel)));
    strip.store(d.decay + rule.gate_at(row, first_head), d_decay);
    d_bias += d_decay;
    d_rate += total.log_decay * rule.log_decay(input, first_head);
  }

  if (!rule.by_channel) return;
  strip.store(sums.dt_bias + rule.gate_at(blockIdx.x, first_head), d_bias);
  const float d_head_rate = strip.head_sum(d_rate);
  if (strip.leads()) sums.a_log[int64_t{blockIdx.x} * rule.key_heads + strip.head] = d_head_rate;
}

template <class T, class Source>
void delta_inputs_backward(const DeltaBackward& op, const Source& source, const DeltaSums& sums,
                           const Queue& queue) {
  const DeltaArgs<T> rule(op.rule);
  launch_kernel(rule.by_channel ? delta_inputs_backward_kernel<T, Source, true>
                                : delta_inputs_backward_kernel<T, Source, false>,
                head_strip_grid(rule.rows, rule.key_heads, rule.keys), kStripThreads, 0,
                queue.stream, rule, source, DeltaPointers<T>(op.d), sums);
  add_partial_sums({op.rule.dt_bias.gradient}, sums.dt_bias, sums.strips, queue);
  add_partial_sums({op.rule.a_log.gradient}, sums.a_log, sums.strips, queue);
}

}  // namespace rwkvtrain::cuda
