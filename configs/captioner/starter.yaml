# The starter model: `siglip` on one view, with a consensus that needs no training captions.
base: siglip.yaml
decode:
  consensus: samples
