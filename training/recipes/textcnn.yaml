description: Text-CNN on the comments alone
extends: bert
model:
  text_encoder: textcnn
  dropout: 0.5
train:
  micro_batch_size: 48
  learning_rate: 1.0e-3
