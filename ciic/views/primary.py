"""The primary view: a frozen network's last feature map, with each cell as a region."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captioner.data.store import Provenance, Regions
from captioner.errors import InputError
from captioner.storage.tensor_files import read_tensors, write_tensors

from .encoders.encoder import Encoder, EncoderRecord, open_encoder
from .extraction import batch_size_on, fingerprint
from .photos import Pixels
from .resnets import build_resnet, resnet_preprocessing
from .settings import PrimaryConfig

FORMAT = "ciic-primary"
VERSION = 2


class PrimaryView:
    def __init__(self, config: PrimaryConfig, network: nn.Module | Encoder, device: str) -> None:
        self.config, self.device = dataclasses.replace(config, weights=None), device
        self.batch_size = batch_size_on(str(device))
        self.network = network
        settings = [config.grid, "whole"] if config.whole else [config.grid]
        if isinstance(network, Encoder):
            if config.grid > network.side:
                raise InputError(
                    f"{config.backbone} gives {network.side} cells a side at "
                    f"{network.record.size} px. Set primary.grid to that or less."
                )
            self.preprocessing = network.preprocessing
            identity = fingerprint({}, [network.fingerprint, *settings])
        else:
            self.preprocessing = resnet_preprocessing(config.size)
            identity = fingerprint(network.state_dict(), [self.preprocessing.size, *settings])
            network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        cells = f"{config.grid} x {config.grid} cells"
        if config.whole:
            cells += " and the whole photo"
        self.provenance = Provenance(
            identity, f"{config.backbone}, {cells} at {self.preprocessing.size} px"
        )

    @property
    def encoder(self) -> Encoder | None:
        """The network, if a detector can share it."""
        return self.network if isinstance(self.network, Encoder) else None

    @classmethod
    def create(cls, config: PrimaryConfig, device: str) -> Self:
        if config.is_resnet():
            return cls(config, build_resnet(config, pretrained=True), device)
        record = EncoderRecord(config.backbone, config.size, config.precision, config.revision)
        return cls(config, open_encoder(record, device, weights=config.weights), device)

    @classmethod
    def open(cls, config: PrimaryConfig, saved: Path, device: str) -> Self:
        """The run's own network if it matches `config`, so that resuming takes no newer one."""
        if saved.exists() and config.weights is None:
            content = read_tensors(saved, FORMAT, VERSION)
            free = {"store_weights": config.store_weights, "precision": config.precision}
            if PrimaryConfig(**content["config"] | free) == config:
                return cls.restore(config, content, saved, device)
        return cls.create(config, device)

    @classmethod
    def load(cls, path: Path, device: str, *, int8: bool = False) -> Self:
        content = read_tensors(path, FORMAT, VERSION)
        return cls.restore(PrimaryConfig(**content["config"]), content, path, device, int8=int8)

    @classmethod
    def restore(
        cls,
        config: PrimaryConfig,
        content: dict[str, Any],
        path: Path,
        device: str,
        *,
        int8: bool = False,
    ) -> Self:
        if "encoder" in content:
            precision = "int8" if int8 else config.precision
            record = EncoderRecord(**content["encoder"] | {"precision": precision})
            return cls(config, open_encoder(record, device, near=path), device)
        # timm would also follow a hub or folder address from a run's file.
        if not config.is_resnet():
            raise InputError(f"{path}: {config.backbone!r} is not one of timm's ResNets.")
        network = build_resnet(config, pretrained=False)
        network.load_state_dict(content["weights"])
        return cls(config, network, device)

    def save(self, path: Path) -> None:
        self.keep_weights(path)
        write_tensors(path, FORMAT, VERSION, self.payload())

    def payload(self) -> dict[str, Any]:
        content: dict[str, Any] = {"config": dataclasses.asdict(self.config)}
        if isinstance(self.network, Encoder):
            return content | {"encoder": dataclasses.asdict(self.network.record)}
        return content | {"weights": self.network.state_dict()}

    def keep_weights(self, path: Path) -> None:
        """Copy the encoder beside our file, on request or if it cannot be fetched by name."""
        if self.encoder and (self.config.store_weights or not self.encoder.record.revision):
            self.encoder.store(path)

    def shrink(self, photo: Pixels) -> Pixels:
        """A smaller photo that gives the same features."""
        return self.preprocessing.square(photo)

    @torch.inference_mode()
    def __call__(self, photos: Sequence[Pixels]) -> list[Regions]:
        grid, (maps, summary) = self.config.grid, self._encode(photos)
        features = F.adaptive_avg_pool2d(maps, grid).flatten(2).mT
        cells = np.array([(x, y, x + 1, y + 1) for y in range(grid) for x in range(grid)]) / grid
        if self.config.whole:
            features = torch.cat([features, summary[:, None]], dim=1)
            cells = np.vstack([cells, (0, 0, 1, 1)])
        sizes = [(photo.shape[1], photo.shape[0]) for photo in photos]
        return [
            Regions(each, cells * (*size, *size), size)
            for each, size in zip(features.cpu().numpy(), sizes, strict=True)
        ]

    def _encode(self, photos: Sequence[Pixels]) -> tuple[Tensor, Tensor]:
        if isinstance(self.network, Encoder):
            return self.network(photos)[:2]
        squares = list(map(self.preprocessing.square, photos))
        maps: Tensor = self.network(self.preprocessing.inputs(squares, self.device))
        return maps, maps.mean(dim=(2, 3))
