description: AACP Table 3, the full model and its four ablations
inputs:
  table: null
  name: paintings
  count: 20000
  generator: stable-diffusion-v1-5/stable-diffusion-v1-5
  generated_size: 512
  generator_steps: 30
  extractor: facebook/dinov2-small
tiny:
  table: synthetic:paintings
  name: paintings-tiny
  count: 32
  generator: synthetic:generator
  generated_size: 64
  generator_steps: 2
  extractor: timm/mobilenetv3_small_100.lamb_in1k
steps:
  rated:
    ingest:
      source: ${table}
      scale: [0, 10]
  generated:
    expand:
      count: ${count}
      generator: ${generator}
      size: ${generated_size}
      steps: ${generator_steps}
      extractor: ${extractor}
      real: ${rated}
  convmae:
    train:
      recipe: convmae
      data: ${generated}
      name: ${name}-convmae
  adapted:
    train:
      recipe: convmae-adapt
      data: ${rated}
      name: ${name}-encoder
      set:
        model.start_from: ${convmae}
  no-ssl:
    train:
      recipe: aacp
      data: ${rated}
      name: ${name}-no-ssl
      set:
        model.encoder: ${adapted}
        model.pretrained: false
  no-de:
    train:
      recipe: aacp
      data: ${rated}
      name: ${name}-no-de
      set:
        model.encoder: ${adapted}
        model.disentangled: false
  no-cp:
    train:
      recipe: aacp
      data: ${rated}
      name: ${name}-no-cp
      set:
        model.encoder: ${adapted}
        model.channel: false
  no-sp:
    train:
      recipe: aacp
      data: ${rated}
      name: ${name}-no-sp
      set:
        model.encoder: ${adapted}
        model.spatial: false
  full:
    train:
      recipe: aacp
      data: ${rated}
      name: ${name}-full
      set:
        model.encoder: ${adapted}
  ablations:
    table:
      title: "AACP Table 3: ablations"
      data: ${rated}
      # The paper does not say on which scale its MSE is.
      metrics: [srcc, plcc, mse_unit]
      rows:
        - label: Without self-supervised learning
          model: ${no-ssl}
          published: [0.16, 0.20, 0.12]
        - label: Without disentangled evaluation
          model: ${no-de}
          published: [0.49, 0.48, 0.14]
        - label: Without channel perception
          model: ${no-cp}
          published: [0.55, 0.56, 0.11]
        - label: Without spatial perception
          model: ${no-sp}
          published: [0.41, 0.42, 0.13]
        - label: Full model
          model: ${full}
          published: [0.61, 0.65, 0.08]
