description: Which of the encoder's stages the head reads. No trial runs the encoder again
recipe: quick
space:
  model.stages: {grid: [[3], [], [2, 3], [3, 4], [2, 3, 4], [1, 2, 3, 4]]}
