description: textcnn with a short schedule
extends: textcnn
train:
  epochs: 6
  batch_size: 32
  schedule: cosine
