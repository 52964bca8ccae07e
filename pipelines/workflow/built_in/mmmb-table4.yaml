description: MMMB Table 4, the three ways to fuse with comments missing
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
  concat-empty-10:
    train:
      recipe: concat
      data: ${ratings}
      name: ${name}-concat-empty-10
      set:
        data.missing_rate: 0.1
  mfb-empty-10:
    train:
      recipe: mfb
      data: ${ratings}
      name: ${name}-mfb-empty-10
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
  concat-empty-20:
    train:
      recipe: concat
      data: ${ratings}
      name: ${name}-concat-empty-20
      set:
        data.missing_rate: 0.2
  mfb-empty-20:
    train:
      recipe: mfb
      data: ${ratings}
      name: ${name}-mfb-empty-20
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
  concat-empty-30:
    train:
      recipe: concat
      data: ${ratings}
      name: ${name}-concat-empty-30
      set:
        data.missing_rate: 0.3
  mfb-empty-30:
    train:
      recipe: mfb
      data: ${ratings}
      name: ${name}-mfb-empty-30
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
      title: "MMMB Table 4: ways to fuse, with comments missing"
      data: ${ratings}
      rows:
        - label: 10% concatenation
          model: ${concat-empty-10}
          missing_rate: 0.1
          published: [0.8247, 0.8089, 0.8251, 0.3314, 0.4278, 0.037]
        - label: 10% MFB
          model: ${mfb-empty-10}
          missing_rate: 0.1
          published: [0.8249, 0.8159, 0.8262, 0.3303, 0.4290, 0.036]
        - label: 10% MMMB
          model: ${mmmb-reconstruct-10}
          missing_rate: 0.1
          published: [0.8373, 0.8498, 0.8628, 0.3014, 0.3818, 0.034]
        - label: 20% concatenation
          model: ${concat-empty-20}
          missing_rate: 0.2
          published: [0.8152, 0.7909, 0.7979, 0.3507, 0.4554, 0.038]
        - label: 20% MFB
          model: ${mfb-empty-20}
          missing_rate: 0.2
          published: [0.8209, 0.7767, 0.7978, 0.3478, 0.4588, 0.038]
        - label: 20% MMMB
          model: ${mmmb-reconstruct-20}
          missing_rate: 0.2
          published: [0.8315, 0.8204, 0.8398, 0.3243, 0.4232, 0.037]
        - label: 30% concatenation
          model: ${concat-empty-30}
          missing_rate: 0.3
          published: [0.8043, 0.7802, 0.7859, 0.3689, 0.4728, 0.047]
        - label: 30% MFB
          model: ${mfb-empty-30}
          missing_rate: 0.3
          published: [0.8098, 0.7594, 0.7759, 0.3682, 0.4769, 0.045]
        - label: 30% MMMB
          model: ${mmmb-reconstruct-30}
          missing_rate: 0.3
          published: [0.8238, 0.7998, 0.8121, 0.3342, 0.4342, 0.039]
