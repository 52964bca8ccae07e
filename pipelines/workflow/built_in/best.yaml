description: Each recipe for images that the data and the hardware allow. The gate keeps the best
inputs:
  data: null
  name: best
  # Without a GPU, the most training rows for each.
  thorough_cpu_rows: 20000
  finetune_cpu_rows: 0
  # With fewer, fine-tuning gains too little for the gate to tell.
  finetune_min_rows: 1500
tiny:
  data: synthetic:photos
  name: best-tiny
  finetune_cpu_rows: 1000
  finetune_min_rows: 100
steps:
  images:
    ingest:
      source: ${data}
  zero-shot:
    train:
      recipe: zero-shot
      data: ${images}
      name: ${name}
      only_if:
        labels: [none]
  quick:
    train:
      recipe: quick
      data: ${images}
      name: ${name}
      only_if:
        labels: [ratings, choices]
  thorough:
    train:
      recipe: thorough
      data: ${images}
      name: ${name}
      only_if:
        labels: [ratings, choices]
        max_rows_without_gpu: ${thorough_cpu_rows}
  finetune:
    train:
      recipe: finetune
      data: ${images}
      name: ${name}
      only_if:
        labels: [ratings]
        min_rows: ${finetune_min_rows}
        max_rows_without_gpu: ${finetune_cpu_rows}
  test:
    evaluate:
      model: ${name}
      data: ${images}
      only_if:
        labels: [ratings, choices]
