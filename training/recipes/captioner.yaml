description: MMMB's first stage, a VGG16 and an attention LSTM that write a photo's comment
task: captioner
model:
  encoder: timm/vgg16.tv_in1k
  embedding_width: 512
  lstm_width: 512
  vocabulary_size: 39209
  cleaning:
    min_words: 5
    informative: [0.25, 0.98]
train:
  epochs: 100
  batch_size: 32
  learning_rate: 4.0e-4
  encoder_rate_factor: 0.25
  clip_norm: 5
  patience: 10
