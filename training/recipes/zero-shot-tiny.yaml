description: zero-shot at a quarter of the pixels, where its prompts hold only loosely
extends: zero-shot
model:
  image_size: 112
