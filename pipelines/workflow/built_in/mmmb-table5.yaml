description: MMMB Table 5, three image encoders
inputs:
  ava: null
  name: ava
  vgg16: timm/vgg16.tv_in1k
  densenet161: timm/densenet161.tv_in1k
tiny:
  ava: synthetic:ava
  name: ava-tiny
  vgg16: timm/mobilenetv3_small_100.lamb_in1k
  densenet161: timm/resnet50.a1_in1k
# The paper's runs watch accuracy, and hide no comments at random.
set:
  train.watch: accuracy
  train.text_dropout: 0
steps:
  ratings:
    ingest:
      source: ${ava}
      format: ava
  resnet50:
    train:
      recipe: nima
      data: ${ratings}
      name: ${name}-resnet50
  vgg16-alone:
    train:
      recipe: nima
      data: ${ratings}
      name: ${name}-vgg16-alone
      set:
        model.encoder: ${vgg16}
  densenet161-alone:
    train:
      recipe: nima
      data: ${ratings}
      name: ${name}-densenet161-alone
      set:
        model.encoder: ${densenet161}
  mmmb:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb
  mmmb-vgg16:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb-vgg16
      set:
        model.encoder: ${vgg16}
  mmmb-densenet161:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb-densenet161
      set:
        model.encoder: ${densenet161}
  table:
    table:
      title: "MMMB Table 5: image encoders"
      data: ${ratings}
      rows:
        - label: ResNet50
          model: ${resnet50}
          published: [0.7925, 0.6669, 0.6736, 0.4400, 0.5639, 0.048]
        - label: VGG16
          model: ${vgg16-alone}
          published: [0.7756, 0.6267, 0.6345, 0.4659, 0.5909, 0.051]
        - label: DenseNet161
          model: ${densenet161-alone}
          published: [0.7894, 0.6466, 0.6481, 0.4550, 0.5814, 0.049]
        - label: MMMB with ResNet50
          model: ${mmmb}
          published: [0.8405, 0.8511, 0.8656, 0.2963, 0.3788, 0.034]
        - label: MMMB with VGG16
          model: ${mmmb-vgg16}
          published: [0.8387, 0.8528, 0.8677, 0.2904, 0.3752, 0.034]
        - label: MMMB with DenseNet161
          model: ${mmmb-densenet161}
          published: [0.8432, 0.8528, 0.8683, 0.2928, 0.3759, 0.033]
