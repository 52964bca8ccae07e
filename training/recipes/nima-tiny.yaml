description: nima with a ResNet18 at 64 pixels
extends: nima
model:
  encoder: timm/resnet18.a1_in1k
  image_size: 64
  dropout: 0.1
train:
  epochs: 8
  batch_size: 16
  learning_rate: 2.0e-3
  encoder_rate_factor: 0.3
