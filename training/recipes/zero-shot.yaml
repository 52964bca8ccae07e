description: A scorer from pairs of prompts, for images that have no ratings
task: zero_shot
model:
  encoder: google/siglip2-base-patch16-224
  # As quick's, so that the two share their stored features.
  layers: 6
