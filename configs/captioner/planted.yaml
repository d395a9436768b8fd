# The training budget of `ciic study --data scenes`, the same for every variant.
base: tiny.yaml
model:
  width: 64
  heads: 2
  ffn_width: 128
xe:
  epochs: 16
  batch_size: 16
  lr: 3.0e-3
  validate_epochs: 1000
  # Only `grounded` uses these. They were chosen on the val pairs.
  closeup: 1.0
  swap: 0.25
decode:
  batch_size: 200
