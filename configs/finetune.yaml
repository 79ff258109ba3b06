# Fine-tunes any RWKV-7 on chats or text. The model gives its own shape. The length and learning
# rate are starting points. docs/fine-tuning.md is the guide, and docs/config.md explains every key.
#
#   rwkvtrain prepare chats.jsonl --output chats --tokenizer VOCABULARY --shuffle --validation 0.02
#   rwkvtrain finetune model.load=MODEL data.tokenizer=VOCABULARY \
#     data.train=chats data.validation=chats-val
#   rwkvtrain export runs/finetune/best --output tuned.gguf

model:
  load: ???  # a .pth, a .safetensors, a Hugging Face folder or a run's folder

data:
  # train: chats
  # validation: chats-val
  # tokenizer: rwkv_vocab_v20230424.txt
  context: 2048
  order: packed  # whole chats, several to a row, each from a zero state

train:
  steps: 300  # or tokens: one to three times what `prepare` counted
  batch: 8

optimizer:
  lr: 2e-5
  lr_final: 2e-6
  warmup_steps: 10

validation:
  every: 50
  windows: 32
  sample: {tokens: 100, chat: true, prompt: "What can you help me with?"}

checkpoint: {every: null, minutes: 30, keep: 2}
