description: ResNet50 and BERT-base, joined by concatenation
task: late_fusion
model:
  fusion: concat
  encoder: timm/resnet50.a1_in1k
  text_encoder: google-bert/bert-base-uncased
train:
  epochs: 50
  batch_size: 192
  micro_batch_size: null  # By the device
  learning_rate: 1.0e-4
  weight_decay: 0.01
  clip_norm: 1
  warmup: 0.1
  schedule: plateau
  patience: 10
  text_dropout: 0.3
