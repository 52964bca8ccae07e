description: ResNet50 and BERT-base, joined by factorised bilinear pooling
extends: concat
model:
  fusion: mfb
train:
  # MFB's root is steep near zero, and makes bf16's rounding a fifth of the gradient or more.
  precision: fp32
