"""What each preset of `ciic fit` chooses for the three networks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from captioner.config import Config, Count, apply_overrides, load_config
from captioner.errors import InputError

EDGES = "edges"
_DETECTORS = {"tiny": "iod_tiny", "small": "iod_small", "paper": "iod_R101"}


@dataclass
class PrimaryConfig:
    # A timm ResNet, loaded by name; or "edges", edge histograms that need no download.
    backbone: str = "resnet50.a1_in1k"
    # A local file of the backbone's weights, for machines without a network.
    weights: str | None = None
    # Photos are resized to a square of this side, uncropped.
    size: Count = 448
    # The feature map is averaged down to this many cells a side.
    grid: Count = 7


@dataclass
class _ViewSettings:
    primary: PrimaryConfig = field(default_factory=PrimaryConfig)


@dataclass(frozen=True)
class Preset:
    captioner: Config
    primary: PrimaryConfig
    # A detector config's name and `KEY VALUE` overrides. Loading it would need detectron2.
    detector: str
    detector_overrides: list[str]


def load_preset(
    name: str, overrides: Sequence[str] = (), config: str | Path | None = None
) -> Preset:
    """Capitals in a `key=value` override mean the detector, and `primary.` the primary view.

    The other overrides are the captioner's, whose preset `config` replaces.
    """
    if name not in _DETECTORS:
        raise InputError(f"No preset {name!r}. Choose from {', '.join(_DETECTORS)}.")
    views = _ViewSettings(
        {
            "tiny": PrimaryConfig(EDGES, size=128, grid=8),
            "small": PrimaryConfig(size=320, grid=5),
            "paper": PrimaryConfig(),
        }[name]
    )
    detector, captioner = [], []
    for override in overrides:
        key, equals, value = override.partition("=")
        if key.isupper() and equals:
            detector += [key, value]
        elif key.startswith("primary."):
            apply_overrides(views, [override])
        else:
            captioner.append(override)
    return Preset(load_config(config or name, captioner), views.primary, _DETECTORS[name], detector)
