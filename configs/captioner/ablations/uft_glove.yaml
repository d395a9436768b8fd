# Table 1, row "Base+UFT+GloVe". The paper trains these with XE only.
base: ../paper.yaml
model:
  uft: true
  intervention: none
  words: glove
