description: ConvMAE's learning rate, widths and mask ratio, on a tenth of the schedule
recipe: convmae
set:
  train.epochs: 150
trials: 12
space:
  train.learning_rate: {loguniform: [5.0e-5, 6.0e-4]}
  model.widths: {choice: [[128, 256, 384], [256, 384, 768]]}
  model.mask_ratio: {uniform: [0.5, 0.85]}
asha: {grace_epochs: 15}
