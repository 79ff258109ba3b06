# The 0.1B shape with Muon, tuned to learn the most in seven seconds on an H200. It was tuned on the
# data of the learning curve in docs/performance.md; a longer run probably wants lower learning rates
# and less weight decay. docs/config.md explains every key.
#
#   rwkvtrain speedrun data.train=PREFIX data.validation=PREFIX

model:
  layers: 12
  width: 768
  head_size: 64
  vocab_size: 65536  # the World tokenizer's

data:
  # train: corpus/train  # a binidx prefix or an llm.c shard, or a list or a glob of them
  # validation: corpus/validation
  context: 512

train:
  steps: 325
  batch: 16

optimizer:
  name: muon
  lr: 2.5e-3
  lr_final: 1.5e-4
  warmup_steps: 6
  schedule: linear
  embedding_lr_factor: 0.04
  vector_lr_factor: 7.2
  muon_lr_factor: 1.56
  muon_momentum: 0.85
  beta1: 0.8
  beta2: 0.995
  weight_decay: 1.6

validation: {every: null, windows: 256}  # these two come only after the last step
checkpoint: {every: null}
