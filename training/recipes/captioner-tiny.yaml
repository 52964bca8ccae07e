description: captioner with a ResNet18 at 64 pixels and a narrow LSTM
extends: captioner
model:
  encoder: timm/resnet18.a1_in1k
  image_size: 64
  embedding_width: 64
  lstm_width: 64
  dropout: 0.1
  max_words: 16
  comments_per_image: 2
  cleaning:
    min_words: 2
    informative: null
train:
  epochs: 6
  batch_size: 16
  learning_rate: 5.0e-3
  encoder_rate_factor: 0.1
  schedule: cosine
