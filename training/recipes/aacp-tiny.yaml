description: aacp at 128 pixels, on a frozen ResNet18 unless model.encoder is set
extends: aacp
model:
  encoder: timm/resnet18.a1_in1k
  image_size: 128
  spatial_widths: [16, 32, 64, 64]
  head_width: 32
train:
  epochs: 15
  batch_size: 16
  learning_rate: 3.0e-3
  warmup: 0.05
  schedule: cosine
