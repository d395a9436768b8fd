# The starter model: `siglip` on one view, for tens of thousands of photos and within 25 MB.
base: siglip.yaml
data:
  min_count: 5
model:
  decoder_layers: 3
  dropout: 0.1
  input_dropout: 0.2
xe:
  epochs: 6
  batch_size: 160
  optimizer: muon
  lr: 4.0e-3
  warmup_steps: 50
  weight_decay: 0.1
  # Otherwise the ninth of the photos that have five captions would give two fifths of the words.
  captions: 3
  drop_regions: 0.5
  checkpoint_steps: 250
scst:
  # With one caption, the reward is so noisy that CIDEr falls.
  min_captions: 5
  # At 1, label smoothing puts stray words in the samples, and CIDEr falls too.
  temperature: 0.5
  epochs: 6
  batch_size: 48
  warmup_steps: 10
  validate_epochs: 1000
  checkpoint_steps: 100
decode:
  # It needs no training captions, so the exported file can do without them.
  consensus: learned
  names: true
