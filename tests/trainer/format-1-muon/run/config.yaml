# Written by rwkvtrain at each start: every key, resolved.
run:
  dir: "run"
  seed: 1
  device: cpu
  precision: fp32
  kernels: auto
  threads: 1
  stop_after: 6
  max_bad_steps: 5
  rank_timeout: 300
  busy_timeout: 3600
model:
  load: null
  architecture: rwkv7
  layers: 1
  width: 8
  head_size: 8
  vocab_size: 257
  ffn_width: 16
  positions: auto
  ranks:
    decay: 4
    rate: 4
    value: 4
    gate: 4
  mixers: [rwkv7]
  gated_deltanet:
    key_size: auto
    value_size: auto
    key_heads: auto
    value_heads: auto
  gdn2:
    key_size: auto
    value_size: auto
    key_heads: auto
    value_heads: auto
  attention:
    kv_heads: auto
data:
  train: "text.txt"
  weights: null
  validation: "text.txt"
  tokenizer: bytes
  start_sample: 0
  context: 16
  order: cubic
train:
  steps: 10
  tokens: null
  batch: 2
  micro_batch: 1
  recompute: none
  carry_state: false
optimizer:
  name: muon
  lr: 0.01
  lr_final: 6.0e-05
  warmup_steps: 2
  beta1: 0.9
  beta2: 0.99
  eps: 1.0e-18
  weight_decay: 0.001
  grad_clip: 1
  muon_momentum: 0.95
  muon_lr_factor: 1
  skip_spikes: null
validation:
  every: 6
  windows: 256
  sample:
    tokens: null
    prompt: ""
    chat: false
checkpoint:
  every: 100
  minutes: null
  keep: 3
  best: true
  milestone_every: null
