description: quick on a frozen ResNet18
extends: quick
model:
  encoder: timm/resnet18.a1_in1k
  image_size: 96
  stages: [1, 2, 3]
