# The paper's CIIC with one-hot words. These are the defaults of captioner/config.py, written out,
# but for the precision.
precision: auto
data:
  min_count: 6
  max_words: 16
model:
  width: 512
  heads: 8
  ffn_width: 2048
  encoder_layers: 6
  decoder_layers: 6
  dropout: 0.1
  input_dropout: 0.5
  norm: post
  uft: true
  intervention: layers
  words: onehot
xe:
  epochs: 30
  batch_size: 10
  schedule: noam
  warmup_steps: 20000
scst:
  epochs: 30
  batch_size: 10
  lr: 5.0e-6
  search: beam
  candidates: 5
decode:
  beam_size: 3
  max_words: 20
