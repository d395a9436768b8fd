"""The primary view: a ResNet's last feature map, with each cell as a region."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from captioner.data.store import Provenance, Regions
from captioner.errors import InputError
from captioner.runtime.memory import keep_freed_memory
from captioner.storage.tensor_files import read_tensors, write_tensors

from ..runs.presets import EDGES, PrimaryConfig
from .edges import EdgeHistograms
from .extraction import fingerprint
from .photos import Pixels

FORMAT = "ciic-primary"
VERSION = 1

_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class PrimaryView:
    def __init__(self, config: PrimaryConfig, network: nn.Module, device: str) -> None:
        self.config, self.device = dataclasses.replace(config, weights=None), device
        self.provenance = Provenance(
            fingerprint(network, [config.size, config.grid]),
            f"{config.backbone}, {config.grid} x {config.grid} cells at {config.size} px",
        )
        keep_freed_memory(device)
        self.network = network.eval().to(device)
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def create(cls, config: PrimaryConfig, device: str) -> Self:
        return cls(config, _build(config, pretrained=True), device)

    @classmethod
    def open(cls, config: PrimaryConfig, saved: Path, device: str) -> Self:
        """Load the run's saved network if it matches `config`, so resuming needs no download."""
        if saved.exists() and config.weights is None:
            view = cls.load(saved, device)
            if view.config == config:
                return view
        return cls.create(config, device)

    @classmethod
    def load(cls, path: Path, device: str) -> Self:
        saved = read_tensors(path, FORMAT, VERSION)
        config = PrimaryConfig(**saved["config"])
        network = _build(config, pretrained=False)
        network.load_state_dict(saved["weights"])
        return cls(config, network, device)

    def save(self, path: Path) -> None:
        content = {"config": dataclasses.asdict(self.config), "weights": self.network.state_dict()}
        write_tensors(path, FORMAT, VERSION, content)

    @torch.inference_mode()
    def __call__(self, photos: Sequence[Pixels]) -> list[Regions]:
        side, grid = self.config.size, self.config.grid
        squares = [
            Image.fromarray(p).resize((side, side), Image.Resampling.BICUBIC) for p in photos
        ]
        pixels = torch.from_numpy(np.array(squares)).to(self.device).float()
        pixels = (pixels - pixels.new_tensor(_MEAN)) / pixels.new_tensor(_STD)
        maps: Tensor = F.adaptive_avg_pool2d(self.network(pixels.permute(0, 3, 1, 2)), grid)
        cells = np.array([(x, y, x + 1, y + 1) for y in range(grid) for x in range(grid)]) / grid
        sizes = [(photo.shape[1], photo.shape[0]) for photo in photos]
        return [
            Regions(features, cells * (*size, *size), size)
            for features, size in zip(maps.flatten(2).mT.cpu().numpy(), sizes, strict=True)
        ]


def _build(config: PrimaryConfig, *, pretrained: bool) -> nn.Module:
    if config.backbone == EDGES:
        if config.size < 16:
            raise InputError(f"primary.size must be 16 or more for edges, not {config.size}.")
        return EdgeHistograms()
    import timm

    name = config.backbone.removeprefix("timm/")
    # By registered name only: timm would also follow a hub or folder address from a run's file.
    if (
        ":" in name
        or not timm.is_model(name)
        or not timm.models.is_model_in_modules(name, ["resnet"])
    ):
        raise InputError(f"{name!r} is not one of timm's ResNets, such as resnet50.a1_in1k.")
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
