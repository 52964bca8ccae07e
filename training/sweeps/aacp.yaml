description: AACP's learning rate, widths and singular components
recipe: aacp
trials: 16
space:
  train.learning_rate: {loguniform: [3.0e-5, 1.0e-3]}
  model.spatial_widths: {choice: [[16, 32, 64, 128], [32, 64, 128, 256]]}
  model.head_width: {choice: [64, 128, 256]}
  model.components: {choice: [4, 8, 16]}
asha: {grace_epochs: 15}
