# For a few thousand photos on a CPU. Chosen on the val split of docs/results.md's photos.
base: paper.yaml
precision: float32
# The object penalty alone: on val, the counterfactuals added nothing to it.
grounded: true
data:
  min_count: 4
  iod_regions: 16
  splitting: auto
  max_words: null
model:
  width: 256
  heads: 4
  ffn_width: 512
  encoder_layers: 1
  decoder_layers: 2
  dropout: 0.2
  norm: pre
dictionaries:
  visual_size: 80
  word_size: 128
xe:
  epochs: 14
  batch_size: 16
  lr: 1.0e-3
  schedule: cosine
  warmup_steps: 130
  weight_decay: 0.3
  clip_norm: 1.0
  label_smoothing: 0.1
scst:
  # On so few photos, beam candidates did not raise CIDEr on val, and sampled ones did.
  search: sample
  epochs: 10
  batch_size: 16
  lr: 2.0e-4
  schedule: cosine
  clip_norm: 1.0


decode:
  max_words: null
