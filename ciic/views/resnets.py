"""The backbones whose weights a run always keeps: timm's ResNets, and edge histograms."""

from PIL import Image
from torch import nn

from captioner.errors import InputError

from ..pretrained.files import Purpose
from ..pretrained.loading import load_timm
from .edges import EdgeHistograms
from .encoders.network import Preprocessing
from .settings import EDGES, PrimaryConfig

_RESNET = Purpose("a ResNet", "resnet50.a1_in1k", hint="Or set primary.weights to a local copy.")


def resnet_preprocessing(size: int | None) -> Preprocessing:
    """ImageNet's statistics. Bicubic for every ResNet, as stored runs were extracted."""
    mean, std = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
    return Preprocessing(size or 224, mean, std, Image.Resampling.BICUBIC)


def build_resnet(config: PrimaryConfig, *, pretrained: bool) -> nn.Module:
    if config.backbone == EDGES:
        if config.size and config.size < 16:
            raise InputError(f"primary.size must be 16 or more for edges, not {config.size}.")
        return EdgeHistograms()
    name, weights = config.backbone.removeprefix("timm/"), config.weights if pretrained else None
    network: nn.Module = load_timm(name, _RESNET, weights, pretrained=pretrained, global_pool="")
    return network
