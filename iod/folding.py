"""A faster copy of a finished detector, for inference only."""

import copy
from typing import Any

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from detectron2.modeling import GeneralizedRCNN
from torch import nn


@torch.inference_mode(False)
@torch.no_grad()
def folded(model: GeneralizedRCNN) -> GeneralizedRCNN:
    """Each batch norm is folded into its convolution, and pixels are stored channels last."""
    model = copy.deepcopy(model).eval()
    for layer in list(model.modules()):
        if isinstance(layer, Conv2d) and isinstance(layer.norm, FrozenBatchNorm2d | nn.BatchNorm2d):
            norm: Any = layer.norm
            layer.norm = None
            layer.weight, layer.bias = nn.utils.fuse_conv_bn_weights(
                *(layer.weight, layer.bias),
                *(norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias),
            )
    return model.to(memory_format=torch.channels_last)
