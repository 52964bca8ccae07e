description: AACP, a scorer for each attribute. Set model.encoder to use your own ConvMAE
task: aacp
model:
  encoder: google/siglip2-base-patch16-224
  components: 8
train:
  epochs: 400
  batch_size: 64
  learning_rate: 1.0e-4
