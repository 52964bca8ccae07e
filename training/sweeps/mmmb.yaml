description: MMMB's image and text embedding lengths, image tokens and learning rate
recipe: mmmb
trials: 16
space:
  model.image_dim: {choice: [1024, 2048]}
  model.text_encoder: {choice: [google/bert_uncased_L-12_H-512_A-8, google-bert/bert-base-uncased]}
  model.image_tokens: {choice: [4, 9, 16]}
  train.learning_rate: {loguniform: [2.0e-5, 2.0e-4]}
asha: {grace_epochs: 2}
