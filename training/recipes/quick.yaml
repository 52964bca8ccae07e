description: A frozen SigLIP 2 and a ridge head on seven of its layers. Needs no tuning. The default
task: quick
model:
  encoder: google/siglip2-base-patch16-224
  layers: 6
  prior: true
  personal: true
