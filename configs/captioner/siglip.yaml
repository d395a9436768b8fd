# For hundreds to tens of thousands of photos, through a frozen SigLIP. Chosen on the val splits of
# docs/results.md's photos.
base: small.yaml
precision: auto
data:
  min_count: null
  objects: captions
model:
  standardise: true
  whole: true
  tie_words: true
xe:
  epochs: null
  warmup_steps: 100
  # The rate ends at zero, so the last model is the one to keep.
  validate_epochs: 1000
scst:
  # It gains under a beam, but not clearly beside consensus; see docs/results.md.
  skip: true
  # At 1, label smoothing fills the samples with stray words, and CIDEr falls.
  temperature: 0.5
decode:
  beam_size: 32
  consensus: both
