description: convmae at 64 pixels, narrow and shallow
extends: convmae
model:
  image_size: 64
  widths: [24, 48, 96]
  depths: [1, 1, 2]
  heads: 4
  decoder_width: 64
  decoder_depth: 1
  decoder_heads: 4
  smallest_crop: 0.7
train:
  epochs: 15
  batch_size: 16
  micro_batch_size: 16
  learning_rate: 1.5e-3
  rate_batch_size: null
  warmup: 0.1
