description: mmmb with a ResNet18 at 64 pixels and a two-layer BERT
extends: mmmb
model:
  encoder: timm/resnet18.a1_in1k
  image_size: 64
  image_tokens: 4
  image_dim: null
  text_encoder: google/bert_uncased_L-2_H-128_A-2
  max_tokens: 128
train:
  epochs: 10
  batch_size: 16
  micro_batch_size: 16
  learning_rate: 1.0e-3
  schedule: cosine
