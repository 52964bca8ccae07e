description: The mmmb sweep on mmmb-tiny
recipe: mmmb-tiny
trials: 4
space:
  model.image_dim: {choice: [256, 512]}
  model.text_encoder: {choice: [google/bert_uncased_L-2_H-128_A-2, sentence-transformers/all-MiniLM-L6-v2]}
  model.image_tokens: {choice: [1, 4]}
  train.learning_rate: {loguniform: [3.0e-4, 1.5e-3]}
asha: {grace_epochs: 3}
