description: finetune on the whole of a ResNet18
extends: finetune
model:
  encoder: timm/resnet18.a1_in1k
  image_size: 64
  stages: []
  blocks: null
train:
  epochs: 2
  learning_rate: 1.0e-3
  encoder_rate_factor: 0.02
