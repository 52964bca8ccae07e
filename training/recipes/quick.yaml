description: A frozen SigLIP 2 and a ridge head. Needs no tuning. The default
task: quick
model:
  encoder: google/siglip2-base-patch16-224
  image_size: 224
train:
  # The head is solved exactly before the loop, so the one epoch only measures it.
  epochs: 1
  learning_rate: 0
  batch_size: 960
  micro_batch_size: 960
