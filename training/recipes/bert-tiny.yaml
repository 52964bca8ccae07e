description: bert with a two-layer BERT
extends: bert
model:
  text_encoder: google/bert_uncased_L-2_H-128_A-2
train:
  epochs: 4
  batch_size: 32
  micro_batch_size: 32
  learning_rate: 4.0e-4
  schedule: cosine
