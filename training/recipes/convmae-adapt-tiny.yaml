description: convmae-adapt for a convmae-tiny
extends: convmae-tiny
model:
  mask_ratio: 0
train:
  epochs: 4
  learning_rate: 1.0e-3
