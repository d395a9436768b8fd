# Table 1, row "Base+GloVe". The paper trains these with XE only.
base: ../paper.yaml
model:
  uft: false
  intervention: none
  words: glove
