"""Folding batch norms into their convolutions, which saves a pass over each feature map."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from detectron2.modeling import GeneralizedRCNN
from torch import Tensor, nn


@torch.inference_mode(False)
@torch.no_grad()
def folded(model: GeneralizedRCNN) -> GeneralizedRCNN:
    """A copy for inference only, without batch norms, and with pixels stored channels last."""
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


class _FoldingConv2d(Conv2d):
    """A convolution and its frozen norm as one, with the same weights and gradients."""

    def forward(self, x: Tensor) -> Any:
        if (norm := self.norm) is None:
            return super().forward(x)
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        mean = norm.running_mean if self.bias is None else norm.running_mean - self.bias
        weight, bias = self.weight * scale[:, None, None, None], norm.bias - mean * scale
        x = F.conv2d(x, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        return x if self.activation is None else self.activation(x)


def fold_in_training(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is Conv2d and isinstance(layer.norm, FrozenBatchNorm2d):
            layer.__class__ = _FoldingConv2d
