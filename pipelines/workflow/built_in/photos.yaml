description: DPC-Captions, a captioner, AVA, a sweep, MMMB, evaluate, serve
inputs:
  dpc: null
  ava: null
  name: photos
  trials: 16
  sweep_epochs: 6
  host: 127.0.0.1
  port: 8000
tiny:
  dpc: synthetic:dpc
  ava: synthetic:ava
  name: photos-tiny
  trials: 2
  sweep_epochs: 3
steps:
  comments:
    ingest:
      source: ${dpc}
      format: dpc
  ratings:
    ingest:
      source: ${ava}
      format: ava
  captioner:
    train:
      recipe: captioner
      data: ${comments}
      name: ${name}-captioner
      set:
        data.exclude: ${ratings}
  search:
    sweep:
      sweep: mmmb
      data: ${ratings}
      name: ${name}
      trials: ${trials}
      set:
        model.captioner: ${captioner}
        train.epochs: ${sweep_epochs}
  mmmb:
    train:
      recipe: mmmb
      data: ${ratings}
      name: ${name}
      tuned_by: search
      set:
        model.captioner: ${captioner}
  test:
    evaluate:
      model: ${name}
      data: ${ratings}
  service:
    serve:
      models: ["${name}"]
      host: ${host}
      port: ${port}
