"""What each preset of `ciic fit` chooses for the three networks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from captioner.config import Config, apply_overrides, load_config
from captioner.errors import InputError
from captioner.storage.reading import read_json
from captioner.training.given import Given

from ..views.settings import EDGES, PrimaryConfig
from .folder import RunFolder

_DETECTORS = {"tiny": "iod_tiny", "small": "iod_small", "siglip": "iod_siglip", "paper": "iod_R101"}


@dataclass
class _ViewSettings:
    primary: PrimaryConfig = field(default_factory=PrimaryConfig)


@dataclass(frozen=True)
class Preset:
    name: str
    captioner: Config
    primary: PrimaryConfig
    # A detector config's name and `KEY VALUE` overrides. Loading it would need detectron2.
    detector: str
    detector_overrides: list[str]
    # The user's settings of the captioner.
    given: Given


def default_preset(run: RunFolder) -> str:
    """A run that has begun keeps its own. Without a record of it, that is the former default."""
    if not run.data.is_file():
        return "siglip"
    return str(read_json(run.data).get("preset", "small"))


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
    return Preset(name, chosen, views.primary, _DETECTORS[name], detector, Given(config, captioner))
