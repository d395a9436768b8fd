"""A model's views as parts of a portable file, without any path of the machine that made it."""

import hashlib
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from captioner.checkpoint import Checkpoint
from captioner.errors import InputError
from captioner.storage.cache import cache_folder
from captioner.storage.writing import atomic_write

from ..runs.loading import whole_file
from ..runs.portable import read_portable
from ..runs.presets import PrimaryConfig
from .detector_source import require_detectron2
from .encoders.encoder import Encoder
from .extraction import View
from .primary import PrimaryView

_ENCODER_FILE = re.compile(r"[0-9a-f]+/[\w-]+\.(json|safetensors)")


def export_views(views: Mapping[str, Any], *, with_encoder: bool) -> dict[str, Any]:
    """An encoder that cannot be fetched by name always goes into the file."""
    primary, parts = views["primary"].payload(), dict[str, Any]()
    if "encoder" in primary and not primary["encoder"]["revision"]:
        name = Path(primary["encoder"]["name"]).name
        primary["encoder"]["name"] = primary["config"]["backbone"] = name
    if "iod" in views:
        cfg = yaml.safe_load((detector := views["iod"].detector.payload())["config"])
        cfg["DATA"], cfg["OUTPUT_DIR"] = dict.fromkeys(cfg["DATA"], ""), ""
        cfg["MODEL"]["WEIGHTS"] = ""
        if not (encoder := cfg["IOD"]["ENCODER"])["REVISION"]:
            encoder["NAME"] = Path(encoder["NAME"]).name
        parts["iod"] = detector | {"config": yaml.safe_dump(cfg), "trained_on": None}
    files: dict[str, torch.Tensor] = {}
    for each in filter(None, (view.encoder for view in views.values())):
        if with_encoder or not each.record.revision:
            files |= _encoder_files(each)
    return parts | {"primary": primary, "encoders": files}


def _encoder_files(encoder: Encoder) -> dict[str, torch.Tensor]:
    files = {}
    with tempfile.TemporaryDirectory() as scratch:
        encoder.store(Path(scratch, "extractor"))
        for file in Path(scratch, "encoders", encoder.fingerprint).iterdir():
            if _ENCODER_FILE.fullmatch(name := f"{encoder.fingerprint}/{file.name}"):
                files[name] = torch.from_numpy(np.fromfile(file, np.uint8))
    return files


def exported_views(path: Path, checkpoint: Checkpoint, device: str) -> dict[str, View]:
    content = read_portable(path, "primary", "iod", "encoders")
    with whole_file(path):
        near, primary = _unpack_encoders(content["encoders"], path), content["primary"]
        views: dict[str, View] = {
            "primary": PrimaryView.restore(
                PrimaryConfig(**primary["config"]), primary, near, device
            )
        }
        if "iod" in checkpoint.views:
            require_detectron2(f"The IOD view of {path}")
            from .detector import Detector, DetectorView

            views["iod"] = DetectorView(Detector.from_payload(content["iod"], near, device))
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
        if not _ENCODER_FILE.fullmatch(name):
            raise InputError(f"{path}: holds a file of the odd name {name!r}. Export it again.")
        if not (target := folder / "encoders" / name).exists():
            with atomic_write(target) as partial:
                content.numpy().tofile(partial)
    return folder / path.name
