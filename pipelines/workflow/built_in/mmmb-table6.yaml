description: MMMB Table 6, image and text embedding lengths
inputs:
  ava: null
  name: ava
  text_512: google/bert_uncased_L-12_H-512_A-8
  text_768: google-bert/bert-base-uncased
tiny:
  ava: synthetic:ava
  name: ava-tiny
  text_512: google/bert_uncased_L-2_H-128_A-2
  text_768: sentence-transformers/all-MiniLM-L6-v2
# The paper's runs watch accuracy, and hide no comments at random.
set:
  train.watch: accuracy
  train.text_dropout: 0
steps:
  ratings:
    ingest:
      source: ${ava}
      format: ava
  mmmb-1024-512:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb-1024-512
      set:
        model.image_dim: 1024
        model.text_encoder: ${text_512}
  mmmb-1024-768:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb-1024-768
      set:
        model.image_dim: 1024
        model.text_encoder: ${text_768}
  mmmb-2048-512:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb-2048-512
      set:
        model.image_dim: 2048
        model.text_encoder: ${text_512}
  mmmb-2048-768:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}-mmmb-2048-768
      set:
        model.image_dim: 2048
        model.text_encoder: ${text_768}
  table:
    table:
      title: "MMMB Table 6: embedding lengths"
      data: ${ratings}
      rows:
        - label: Image 1024, text 512
          model: ${mmmb-1024-512}
          published: [0.8381, 0.8512, 0.8533, 0.3013, 0.3900, 0.035]
        - label: Image 1024, text 768
          model: ${mmmb-1024-768}
          published: [0.8378, 0.8499, 0.8507, 0.3011, 0.3894, 0.036]
        - label: Image 2048, text 512
          model: ${mmmb-2048-512}
          published: [0.8391, 0.8505, 0.8599, 0.2986, 0.3812, 0.035]
        - label: Image 2048, text 768
          model: ${mmmb-2048-768}
          published: [0.8405, 0.8511, 0.8656, 0.2963, 0.3788, 0.034]
