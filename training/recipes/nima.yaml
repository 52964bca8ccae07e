description: NIMA, a fine-tuned ResNet50
task: nima
model:
  encoder: timm/resnet50.a1_in1k
train:
  epochs: 20
  batch_size: 32
  micro_batch_size: 32
  learning_rate: 1.0e-3
  encoder_rate_factor: 0.2
  weight_decay: 0.01
  schedule: cosine
  warmup: 0.05
  patience: 5
