description: A frozen SigLIP 2 and a ridge head. Needs no tuning. The default
task: quick
model:
  encoder: google/siglip2-base-patch16-224
  image_size: 224
  personal: true
