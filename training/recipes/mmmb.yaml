description: MMMB, ResNet50 and BERT-base fused early. For photos with comments
task: mmmb
model:
  encoder: timm/resnet50.a1_in1k
  image_tokens: 9
  image_dim: 2048
  text_encoder: google-bert/bert-base-uncased
  max_tokens: 512
train:
  epochs: 50
  batch_size: 192
  micro_batch_size: null  # By the device
  learning_rate: 1.0e-4
  weight_decay: 0.01
  clip_norm: 1
  warmup: 0.1
  schedule: plateau
  plateau_patience: 5
  plateau_factor: 0.1
  patience: 10
  text_dropout: 0.3
