description: mmmb-plus over a frozen ResNet18 and a two-layer BERT
extends: mmmb-tiny
model:
  freeze_encoder: true
  image_size: 96
  image_tokens: 9
train:
  epochs: 15
  text_dropout: 0.5
