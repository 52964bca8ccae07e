description: MMMB Table 2, missing comments left empty or reconstructed
inputs:
  ava: null
  dpc: null
  name: ava
tiny:
  ava: synthetic:ava
  dpc: synthetic:dpc
  name: ava-tiny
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
  mmmb-empty-10:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb-empty-10
      set:
        data.missing_rate: 0.1
  mmmb-reconstruct-10:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb-reconstruct-10
      set:
        data.missing_rate: 0.1
        model.captioner: ${captioner}
  mmmb-empty-20:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb-empty-20
      set:
        data.missing_rate: 0.2
  mmmb-reconstruct-20:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb-reconstruct-20
      set:
        data.missing_rate: 0.2
        model.captioner: ${captioner}
  mmmb-empty-30:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb-empty-30
      set:
        data.missing_rate: 0.3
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
      title: "MMMB Table 2: reconstructing missing comments"
      data: ${ratings}
      rows:
        - label: 10% empty
          model: ${mmmb-empty-10}
          missing_rate: 0.1
          published: [0.8344, 0.8327, 0.8449, 0.3149, 0.4078, 0.036]
        - label: 10% reconstructed
          model: ${mmmb-reconstruct-10}
          missing_rate: 0.1
          published: [0.8373, 0.8498, 0.8628, 0.3014, 0.3818, 0.036]
        - label: 20% empty
          model: ${mmmb-empty-20}
          missing_rate: 0.2
          published: [0.8258, 0.8050, 0.8186, 0.3341, 0.4343, 0.038]
        - label: 20% reconstructed
          model: ${mmmb-reconstruct-20}
          missing_rate: 0.2
          published: [0.8315, 0.8204, 0.8398, 0.3243, 0.4232, 0.037]
        - label: 30% empty
          model: ${mmmb-empty-30}
          missing_rate: 0.3
          published: [0.8191, 0.7798, 0.7941, 0.3532, 0.4621, 0.043]
        - label: 30% reconstructed
          model: ${mmmb-reconstruct-30}
          missing_rate: 0.3
          published: [0.8238, 0.7998, 0.8121, 0.3342, 0.4342, 0.039]
