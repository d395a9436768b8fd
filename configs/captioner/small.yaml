# For a few thousand photos on a CPU.
base: paper.yaml
data:
  min_count: 4
  iod_regions: 16
model:
  width: 256
  heads: 4
  ffn_width: 512
  encoder_layers: 1
  decoder_layers: 2
  norm: pre
dictionaries:
  visual_size: 80
  word_size: 128
xe:
  epochs: 10
  batch_size: 16
  lr: 1.0e-3
  schedule: cosine
  warmup_steps: 130
  weight_decay: 0.1
  clip_norm: 1.0
  label_smoothing: 0.1
scst:
  epochs: 6
  batch_size: 16
  lr: 1.0e-4
  schedule: cosine
  clip_norm: 1.0
