# Table 1, row "CIIC-G". The paper trains these with XE only.
base: ../paper.yaml
model:
  uft: true
  intervention: layers
  words: glove
