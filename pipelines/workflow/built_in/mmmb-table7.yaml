description: MMMB's own rows of its Table 7, on AVA
inputs:
  ava: null
  dpc: null
  name: ava
  densenet161: timm/densenet161.tv_in1k
tiny:
  ava: synthetic:ava
  dpc: synthetic:dpc
  name: ava-tiny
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
  comments:
    ingest:
      source: ${dpc}
      format: dpc
  captioner:
    train:
      recipe: captioner
      data: ${comments}
      name: ${name}-captioner
      set:
        data.exclude: ${ratings}
        train.watch: bleu4
  mmmb-densenet161:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb-densenet161
      set:
        model.encoder: ${densenet161}
  mmmb-reconstruct-10:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb-reconstruct-10
      set:
        data.missing_rate: 0.1
        model.captioner: ${captioner}
  mmmb-reconstruct-20:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb-reconstruct-20
      set:
        data.missing_rate: 0.2
        model.captioner: ${captioner}
  mmmb-reconstruct-30:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb-reconstruct-30
      set:
        data.missing_rate: 0.3
        model.captioner: ${captioner}
  table:
    table:
      title: "MMMB Table 7: its own rows, on AVA"
      data: ${ratings}
      rows:
        - label: MMMB with DenseNet161
          model: ${mmmb-densenet161}
          published: [0.8432, 0.8528, 0.8683, 0.2928, 0.3759, 0.033]
        - label: 10% missing
          model: ${mmmb-reconstruct-10}
          missing_rate: 0.1
          published: [0.8373, 0.8498, 0.8628, 0.3014, 0.3818, 0.034]
        - label: 20% missing
          model: ${mmmb-reconstruct-20}
          missing_rate: 0.2
          published: [0.8315, 0.8204, 0.8398, 0.3243, 0.4232, 0.037]
        - label: 30% missing
          model: ${mmmb-reconstruct-30}
          missing_rate: 0.3
          published: [0.8238, 0.7998, 0.8121, 0.3342, 0.4342, 0.039]
