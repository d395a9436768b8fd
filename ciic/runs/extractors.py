"""Loading the networks that made a model's features, from its run folder or its exported file."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from captioner.checkpoint import Checkpoint
from captioner.data.store import IMPORTED
from captioner.errors import InputError
from captioner.storage.cache import cache_folder
from captioner.storage.writing import atomic_write

from ..views.extraction import View
from ..views.primary import PrimaryView
from ..views.settings import PrimaryConfig
from .detector.source import require_detectron2
from .folder import RunFolder, run_of
from .loading import whole_file
from .portable import is_portable, read_portable

if TYPE_CHECKING:
    from ..views.detector import DetectorView

ENCODER_FILE = re.compile(r"[0-9a-f]+/[\w-]+\.(json|safetensors)")


def load_views(
    checkpoint: Checkpoint, model: Path, device: str, *, int8: bool = False
) -> dict[str, View]:
    """The networks that give a new photo's features to the checkpoint that came from `model`."""
    for name, info in checkpoint.views.items():
        if info.fingerprint.startswith(IMPORTED):
            raise InputError(
                f"{model}: cannot caption a photo. Its {name} view is {info.description}, and "
                "the network that made them is not here to read a new one. `ciic predict` "
                "captions the images in its stores; for photos, train on `ciic extract`'s."
            )
    if is_portable(model):
        return _exported_views(model, checkpoint, device, int8)
    views = {}
    for name, info in checkpoint.views.items():
        # Its own run comes first, as the paths in a checkpoint go stale when that is moved.
        stored = Path(getattr(checkpoint.config.data, name)).parent.parent
        homes = list(
            filter(None, [run_of(model, or_beside=True), RunFolder(model), RunFolder(stored)])
        )
        folder = next((home for home in homes if home.extractor(name).is_file()), homes[0])
        if not (path := folder.extractor(name)).is_file():
            raise InputError(
                f"{path}: missing, so a new photo cannot be turned into the features that "
                f"this model reads ({info.description}). `ciic extract` writes it."
            )
        views[name] = load_extractor(folder, name, device, int8=int8)
        checkpoint.require_view(name, views[name].provenance, path)
    return views


def load_extractor(run: RunFolder, view: str, device: str, *, int8: bool = False) -> View:
    """The network that made a run's "primary" or "iod" features."""
    if view == "primary":
        return PrimaryView.load(run.extractor(view), device, int8=int8)
    require_detectron2(f"The IOD view of {run.root}")
    return open_detector(run.extractor(view), device, int8=int8)


def open_detector(path: Path, device: str, *options: Any, int8: bool = False) -> "DetectorView":
    """As `DetectorView.load`, but `path` may be a run folder too."""
    from ..views.detector import FINAL_FILE, DetectorView

    inside = RunFolder(path).detector / FINAL_FILE, RunFolder(path).extractor("iod")
    return DetectorView.load(next(filter(Path.is_file, inside), path), device, *options, int8=int8)


def _exported_views(path: Path, checkpoint: Checkpoint, device: str, int8: bool) -> dict[str, View]:
    content = read_portable(path, "primary", "iod", "encoders")
    with whole_file(path):
        near, primary = _unpack_encoders(content["encoders"], path), content["primary"]
        views: dict[str, View] = {
            "primary": PrimaryView.restore(
                PrimaryConfig(**primary["config"]), primary, near, device, int8=int8
            )
        }
        if "iod" in checkpoint.views:
            require_detectron2(f"The IOD view of {path}")
            from ..views.detector import Detector, DetectorView

            views["iod"] = DetectorView(
                Detector.from_payload(content["iod"], near, device, int8=int8)
            )
    for name, view in views.items():
        checkpoint.require_view(name, view.provenance, path)
    return views


def _unpack_encoders(files: Mapping[str, torch.Tensor], path: Path) -> Path:
    """Returns a path near which `open_encoder` finds them. Their libraries load only folders."""
    if not files:
        return path
    digest = hashlib.sha256()
    for content in files.values():
        digest.update(content.numpy())
    folder = cache_folder("exported") / digest.hexdigest()[:16]
    for name, content in files.items():
        if not ENCODER_FILE.fullmatch(name):
            raise InputError(f"{path}: holds a file of the odd name {name!r}. Export it again.")
        if not (target := folder / "encoders" / name).exists():
            with atomic_write(target, shared=True) as partial:
                content.numpy().tofile(partial)
    return folder / path.name
