# The starter's recipe at half the width, for a study of tens of thousands of photos on a CPU.
base: starter.yaml
# The paper's words and lengths, as in the recorded study.
data:
  splitting: paper
  max_words: 16
model:
  width: 128
  ffn_width: 256
  decoder_layers: 2
  dropout: 0.0
  input_dropout: 0.1
xe:
  epochs: 3
  batch_size: 128
scst:
  skip: false
  lr: 3.0e-4
decode:
  # Consensus would pull every variant towards the same captions, and hide how they differ.
  beam_size: 3
  consensus: none
  names: false
  max_words: 20
