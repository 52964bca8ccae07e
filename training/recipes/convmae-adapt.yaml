description: The unmasked stage on real paintings. Set model.start_from
extends: convmae
model:
  mask_ratio: 0
train:
  epochs: 20
  batch_size: 64
  warmup: 0.1
