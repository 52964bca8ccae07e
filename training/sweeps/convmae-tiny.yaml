description: The convmae sweep on convmae-tiny
recipe: convmae-tiny
trials: 4
space:
  train.learning_rate: {loguniform: [5.0e-4, 4.0e-3]}
  model.widths: {choice: [[16, 32, 64], [24, 48, 96]]}
  model.mask_ratio: {uniform: [0.5, 0.85]}
asha: {grace_epochs: 4}
