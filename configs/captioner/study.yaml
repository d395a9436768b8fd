# `small` at half the width, for a study on a few thousand photos on a CPU.
base: small.yaml
model:
  width: 128
  ffn_width: 256
  dropout: 0.1
  input_dropout: 0.3
xe:
  epochs: 10
  lr: 2.0e-3
  validate_epochs: 1000
