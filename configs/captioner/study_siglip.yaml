# `siglip` at half the width, for a study on a CPU. Consensus is off: it would give every variant
# the same neighbours' captions, and hide how they differ.
base: siglip.yaml
model:
  width: 128
  ffn_width: 256
  dropout: 0.1
  input_dropout: 0.3
xe:
  epochs: 8
  lr: 2.0e-3
decode:
  beam_size: 3
  consensus: none
