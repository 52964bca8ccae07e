description: mfb with a ResNet18 at 64 pixels and a two-layer BERT
extends: concat-tiny
model:
  fusion: mfb
  mfb_outputs: 64
train:
  precision: fp32
