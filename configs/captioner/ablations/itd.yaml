# Table 1, row "Base+ITD". The paper trains these with XE only.
base: ../paper.yaml
model:
  uft: false
  intervention: layers
  words: onehot
