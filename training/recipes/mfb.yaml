description: ResNet50 and BERT-base, joined by factorised bilinear pooling
extends: concat
model:
  fusion: mfb
