"""The captioner: UFT encoder, ITD decoder, training and metrics. It needs no detectron2."""

__version__ = "0.4.0"
