description: AACP Table 1, against NIMA, Kallos's own recipes and the published baselines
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
  full:
    train:
      recipe: aacp
      data: ${rated}
      name: ${name}-full
      set:
        model.encoder: ${adapted}
  nima:
    train:
      recipe: nima
      data: ${rated}
      name: ${name}-nima
  quick:
    train:
      recipe: quick
      data: ${rated}
      name: ${name}-quick
  thorough:
    train:
      recipe: thorough
      data: ${rated}
      name: ${name}-thorough
  finetune:
    train:
      recipe: finetune
      data: ${rated}
      name: ${name}-finetune
  comparison:
    table:
      title: "AACP Table 1: against other methods"
      data: ${rated}
      # The paper does not say on which scale its MSE is. Its EMD needs a predicted distribution.
      metrics: [srcc, plcc, mse_unit]
      rows:
        - label: NIMA
          model: ${nima}
          published: [0.17, 0.17, 0.55]
        - label: AADB
          published: [0.21, 0.23, 0.49]
        - label: MLSP
          published: [0.36, 0.39, 0.42]
        - label: A-Lamp
          published: [0.05, 0.04, 0.46]
        - label: PIAA
          published: [0.27, 0.30, 0.45]
        - label: AACP
          model: ${full}
          published: [0.61, 0.65, 0.08]
        - label: Kallos's quick
          model: ${quick}
        - label: Kallos's thorough
          model: ${thorough}
        - label: Kallos's finetune
          model: ${finetune}
