description: MMMB's fusion over a frozen SigLIP 2, for callers with comments and without
extends: mmmb
model:
  encoder: google/siglip2-base-patch16-224
  freeze_encoder: true
  image_tokens: 16
  image_dim: null
train:
  epochs: 10
  batch_size: 96
  learning_rate: 5.0e-5
  schedule: cosine
  patience: 4
  text_dropout: 0.5
