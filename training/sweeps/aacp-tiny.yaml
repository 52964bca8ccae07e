description: The aacp sweep on aacp-tiny
recipe: aacp-tiny
trials: 4
space:
  train.learning_rate: {loguniform: [1.0e-3, 8.0e-3]}
  model.spatial_widths: {choice: [[8, 16, 32, 32], [16, 32, 64, 64]]}
  model.head_width: {choice: [16, 32, 64]}
  model.components: {choice: [4, 8]}
asha: {grace_epochs: 4}
