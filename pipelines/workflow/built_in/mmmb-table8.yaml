description: MMMB's own rows of its Table 8, on Photo.net
inputs:
  photonet: null
  dpc: null
  name: photonet
tiny:
  photonet: synthetic:photonet
  dpc: synthetic:dpc
  name: photonet-tiny
# The paper's runs watch accuracy, and hide no comments at random.
set:
  train.watch: accuracy
  train.text_dropout: 0
steps:
  ratings:
    ingest:
      source: ${photonet}
      format: photonet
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
  mmmb:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb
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
      title: "MMMB Table 8: its own rows, on Photo.net"
      data: ${ratings}
      rows:
        - label: MMMB
          model: ${mmmb}
          published: [0.7918, 0.6553, 0.6670, 0.3263, 0.4181, 0.054]
        - label: 10% missing
          model: ${mmmb-reconstruct-10}
          missing_rate: 0.1
          published: [0.7859, 0.6469, 0.6626, 0.3348, 0.4267, 0.058]
        - label: 20% missing
          model: ${mmmb-reconstruct-20}
          missing_rate: 0.2
          published: [0.7681, 0.6142, 0.6350, 0.3414, 0.4309, 0.064]
        - label: 30% missing
          model: ${mmmb-reconstruct-30}
          missing_rate: 0.3
          published: [0.7593, 0.5688, 0.5909, 0.3576, 0.4556, 0.069]
