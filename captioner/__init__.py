"""The captioner: UFT encoder, ITD decoder, training and metrics. It needs no detectron2."""
