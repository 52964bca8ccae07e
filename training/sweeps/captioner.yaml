description: The captioner's learning rates and widths
recipe: captioner
trials: 12
space:
  train.learning_rate: {loguniform: [1.0e-4, 1.0e-3]}
  train.encoder_rate_factor: {loguniform: [0.03, 0.5]}
  model.embedding_width: {choice: [256, 512]}
  model.lstm_width: {choice: [512, 1024]}
asha: {grace_epochs: 3}
