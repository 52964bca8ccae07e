description: quick, and then SigLIP 2 learns under its head. For thousands of ratings and a GPU
task: finetune
model:
  encoder: google/siglip2-base-patch16-224
  layers: 6
  prior: true
  blocks: 4
train:
  epochs: 4
  batch_size: 32
  micro_batch_size: null
  learning_rate: 1.0e-4
  encoder_rate_factor: 0.1
  schedule: cosine
  warmup: 0.1
  clip_norm: 1
