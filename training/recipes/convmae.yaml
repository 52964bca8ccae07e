description: AACP's first stage, ConvMAE-Base pre-trained on unrated images
task: convmae
model:
  image_size: 256
  mask_ratio: 0.75
  widths: [256, 384, 768]
  depths: [2, 2, 11]
  heads: 12
  decoder_width: 512
  decoder_depth: 8
train:
  epochs: 1500
  batch_size: 256
  micro_batch_size: null  # By the device
  learning_rate: 1.5e-4
  rate_batch_size: 256
  betas: [0.9, 0.95]
  weight_decay: 0.05
  warmup: 0.025
  schedule: cosine
