"""What each preset of `ciic fit` chooses for the three networks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from captioner.config import Config, apply_overrides, load_config
from captioner.errors import InputError
from captioner.storage import limits

EDGES = "edges"
_DETECTORS = {"tiny": "iod_tiny", "small": "iod_small", "siglip": "iod_siglip", "paper": "iod_R101"}


def is_timm(name: str) -> bool:
    """Whether timm has a model of this name. It would also take an address, which is none."""
    # Told without timm where possible, since importing it takes seconds.
    if ":" in name or "/" in name.removeprefix("timm/"):
        return False
    import timm

    return timm.is_model(name.removeprefix("timm/"))


@dataclass
class PrimaryConfig:
    # A timm or Hugging Face encoder, by name or folder; or "edges", which needs no download.
    backbone: str = "resnet50.a1_in1k"
    # A local file of a timm backbone's weights, for machines without a network.
    weights: str | None = None
    # Photos are resized to a square of this side, uncropped; null takes the backbone's own.
    size: Annotated[int, 1, limits.SIDE] | None = 448
    # The feature map is averaged down to this many cells a side.
    grid: Annotated[int, 1, 63] = 7
    # Whether the backbone's summary of the whole photo is one more region.
    whole: bool = False
    # The rest is not for ResNets. A branch, tag or commit on the hub; null takes the newest.
    revision: str | None = None
    # Whether the run keeps a copy of weights that it could fetch by name.
    store_weights: bool = False
    # "auto" takes bfloat16 where the processor has it.
    precision: Literal["float32", "bfloat16", "auto"] = "float32"

    def is_resnet(self) -> bool:
        """Whether the backbone is one of timm's ResNets, or the edges that stand in for one."""
        if self.backbone == EDGES:
            return True
        import timm

        name = self.backbone.removeprefix("timm/")
        return is_timm(self.backbone) and timm.models.is_model_in_modules(name, ["resnet"])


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
            "siglip": PrimaryConfig(
                "google/siglip-base-patch16-224", size=None, whole=True, precision="auto"
            ),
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
    keys = {override.partition("=")[0].strip() for override in overrides}
    if "primary.backbone" in keys and "primary.size" not in keys and not views.primary.is_resnet():
        # The presets' sizes were chosen for ResNets.
        views.primary.size = None
    chosen = load_config(config or name, captioner)
    chosen.model.whole &= views.primary.whole
    return Preset(chosen, views.primary, _DETECTORS[name], detector)
