# Table 1, row "CIIC-O". The paper trains these with XE only.
base: ../paper.yaml
model:
  uft: true
  intervention: layers
  words: onehot
