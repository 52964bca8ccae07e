description: BERT-base on the comments alone
task: text
model:
  text_encoder: google-bert/bert-base-uncased
train:
  epochs: 50
  batch_size: 192
  micro_batch_size: null  # By the device
  learning_rate: 1.0e-4
  weight_decay: 0.01
  clip_norm: 1
  warmup: 0.1
  schedule: plateau
  patience: 10
