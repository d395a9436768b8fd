"""The backbones whose weights a run always keeps: timm's ResNets, and edge histograms."""

from PIL import Image
from torch import nn

from captioner.errors import InputError

from ..runs.presets import EDGES, PrimaryConfig
from .edges import EdgeHistograms
from .encoders.network import Preprocessing


def resnet_preprocessing(size: int | None) -> Preprocessing:
    """ImageNet's statistics. Bicubic for every ResNet, as stored runs were extracted."""
    mean, std = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
    return Preprocessing(size or 224, mean, std, Image.Resampling.BICUBIC)


def build_resnet(config: PrimaryConfig, *, pretrained: bool) -> nn.Module:
    if config.backbone == EDGES:
        if config.size and config.size < 16:
            raise InputError(f"primary.size must be 16 or more for edges, not {config.size}.")
        return EdgeHistograms()
    import timm

    name = config.backbone.removeprefix("timm/")
    local = {"file": config.weights} if pretrained and config.weights else None
    try:
        network: nn.Module = timm.create_model(
            name, pretrained=pretrained, pretrained_cfg_overlay=local, num_classes=0, global_pool=""
        )
    except Exception as error:  # The hub's client raises types that change between versions.
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot load {name} from {config.weights or 'huggingface.co'} ({cause}). "
            "Set primary.weights to a local copy of its weights."
        ) from error
    return network
