# For generated scenes and smoke tests.
base: paper.yaml
precision: float32
data:
  min_count: 1
  splitting: auto
  max_words: null
model:
  width: 96
  heads: 4
  ffn_width: 192
  encoder_layers: 1
  decoder_layers: 2
  dropout: 0.0
  input_dropout: 0.1
  norm: pre
dictionaries:
  visual_size: 16
xe:
  epochs: 10
  batch_size: 16
  lr: 2.0e-3
  schedule: cosine
  warmup_steps: 50
  weight_decay: 0.1
  clip_norm: 1.0
  validate_epochs: 2
scst:
  epochs: 1
  batch_size: 16
  lr: 5.0e-5
  clip_norm: 1.0
decode:
  max_words: null
