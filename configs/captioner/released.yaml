# The architecture and the gradients of the authors' released code, which differs from their paper.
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
xe:
  clip_value: 0.1
scst:
  search: sample
  clip_value: 0.1
  mean_over: words
