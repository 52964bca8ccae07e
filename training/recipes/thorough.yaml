description: quick with a central crop and a second encoder
extends: quick
model:
  views:
    - crop: true
    - encoder: facebook/dinov2-small
