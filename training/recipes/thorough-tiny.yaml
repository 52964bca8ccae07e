description: thorough on a frozen ResNet18, at two sizes
extends: quick-tiny
model:
  views:
    - crop: true
    - image_size: 48
