# The architecture of the authors' released code, which differs from their paper.
base: paper.yaml
model:
  norm: pre
  intervention: final
  words: glove
dictionaries:
  visual: kmeans
  visual_size: 500
  word_size: 500
  trainable: true
scst:
  search: sample
