description: MMMB Table 1, images alone, comments alone, and both
inputs:
  ava: null
  name: ava
  vgg16: timm/vgg16.tv_in1k
tiny:
  ava: synthetic:ava
  name: ava-tiny
  vgg16: timm/mobilenetv3_small_100.lamb_in1k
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
  bert:
    train:
      recipe: bert
      data: ${ratings}
      name: ${name}-bert
  textcnn:
    train:
      recipe: textcnn
      data: ${ratings}
      name: ${name}-textcnn
  concat:
    train:
      recipe: concat
      data: ${ratings}
      name: ${name}-concat
  concat-textcnn:
    train:
      recipe: concat
      data: ${ratings}
      name: ${name}-concat-textcnn
      set:
        model.encoder: ${vgg16}
        model.text_encoder: textcnn
  table:
    table:
      title: "MMMB Table 1: the effect of multimodal features"
      data: ${ratings}
      rows:
        - label: ResNet50
          model: ${resnet50}
          published: [0.7925, 0.6669, 0.6736, 0.4400, 0.5639, 0.048]
        - label: VGG16
          model: ${vgg16-alone}
          published: [0.7756, 0.6267, 0.6345, 0.4659, 0.5909, 0.051]
        - label: BERT
          model: ${bert}
          published: [0.8118, 0.8118, 0.8327, 0.3328, 0.4211, 0.042]
        - label: Text-CNN
          model: ${textcnn}
          published: [0.8185, 0.7786, 0.7851, 0.3895, 0.4887, 0.046]
        - label: ResNet50 + BERT
          model: ${concat}
          published: [0.8332, 0.8346, 0.8495, 0.3138, 0.3984, 0.039]
        - label: VGG16 + Text-CNN
          model: ${concat-textcnn}
          published: [0.8358, 0.8226, 0.8365, 0.3355, 0.4032, 0.038]
