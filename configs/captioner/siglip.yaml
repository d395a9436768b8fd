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
  # With a temperature of 0.5 it gains under a beam, but not clearly beside consensus; see
  # docs/results.md.
  skip: true
decode:
  beam_size: 32
  consensus: both
