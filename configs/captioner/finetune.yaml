# What `ciic fit --from` changes in that model's own settings. Chosen on Flickr8k's val split.
data:
  min_count: null
  objects: captions
  splitting: auto
  max_words: null
xe:
  adapt: true
  epochs: 8
  max_steps: null
  batch_size: 16
  optimizer: adam
  captions: null
  drop_regions: 0
  lr: 5.0e-4
  schedule: cosine
  warmup_steps: 5
  validate_epochs: 1000
  backdoor: 0
  swap: 0
  closeup: 0
scst:
  skip: true
  init: null
decode:
  max_words: null
  # Plain captions are in English, and in a style that is not the user's.
  names: false
