description: The quick sweep on quick-tiny
recipe: quick-tiny
space:
  model.stages: {grid: [[1, 2, 3], [], [1, 2], [3, 4]]}
