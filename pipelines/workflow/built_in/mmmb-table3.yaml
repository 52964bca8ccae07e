description: MMMB Table 3, concatenation, MFB and early fusion
inputs:
  ava: null
  name: ava
tiny:
  ava: synthetic:ava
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
  concat:
    train:
      recipe: concat
      data: ${ratings}
      name: ${name}-concat
  mfb:
    train:
      recipe: mfb
      data: ${ratings}
      name: ${name}-mfb
  mmmb:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb
  table:
    table:
      title: "MMMB Table 3: ways to fuse"
      data: ${ratings}
      rows:
        - label: Concatenation
          model: ${concat}
          published: [0.8332, 0.8346, 0.8495, 0.3138, 0.3984, 0.036]
        - label: MFB
          model: ${mfb}
          published: [0.8364, 0.8340, 0.8450, 0.3129, 0.4044, 0.036]
        - label: MMMB
          model: ${mmmb}
          published: [0.8405, 0.8511, 0.8656, 0.2963, 0.3788, 0.034]
