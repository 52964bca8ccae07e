description: zero-shot at a quarter of the pixels
extends: zero-shot
model:
  image_size: 112
