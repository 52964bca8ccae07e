description: The captioner sweep on captioner-tiny
recipe: captioner-tiny
trials: 4
space:
  train.learning_rate: {loguniform: [1.0e-3, 1.0e-2]}
  train.encoder_rate_factor: {loguniform: [0.03, 0.5]}
  model.embedding_width: {choice: [32, 64]}
  model.lstm_width: {choice: [64, 128]}
asha: {grace_epochs: 2}
