description: Generate paintings, ConvMAE, adapt to real ones, AACP, evaluate, serve
inputs:
  table: null
  name: paintings
  count: 20000
  generator: stable-diffusion-v1-5/stable-diffusion-v1-5
  generated_size: 512
  generator_steps: 30
  extractor: facebook/dinov2-small
  host: 127.0.0.1
  port: 8000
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
  aacp:
    train:
      recipe: aacp
      data: ${rated}
      name: ${name}
      set:
        model.encoder: ${adapted}
  test:
    evaluate:
      model: ${name}
      data: ${rated}
  service:
    serve:
      models: ["${name}"]
      host: ${host}
      port: ${port}
