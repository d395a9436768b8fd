"""Writing a model as a portable file."""

import dataclasses
import functools
import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from captioner.checkpoint import Checkpoint, ViewInfo
from captioner.config import Config, Role, keys_with
from captioner.storage.writing import Target

from ..grounded.additions import CLASSIFIER, additions
from ..storage.outputs import refuse_input
from ..views.encoders.encoder import Encoder
from .extractors import ENCODER_FILE, load_views
from .hub import model_path
from .loading import load_checkpoint
from .portable import write_portable
from .splits import photos_seen

logger = logging.getLogger(__name__)


def export(
    model: str | Path,
    out: Target,
    *,
    captions: bool = False,
    half: bool = False,
    with_encoder: bool = False,
    with_hashes: bool = False,
) -> Checkpoint:
    """Returns the model as it was written."""
    refuse_input(out, [path := model_path(model)])
    checkpoint = dataclasses.replace(load_checkpoint(path), training=None)
    config, views = checkpoint.config, load_views(checkpoint, path, "cpu")
    consensus = config.decode.consensus
    if neighbour_index := additions(checkpoint).neighbour_index:
        needs_captions = config.decode.consensus in ("neighbours", "both")
        if not (captions and needs_captions):
            additions(checkpoint).neighbour_index = neighbour_index.without_captions()
            if needs_captions:
                config.decode.consensus = "samples"
                logger.warning(
                    "The training captions are left out, so consensus uses samples alone and some "
                    "captions change. --with-captions keeps them, for anyone with the file to read."
                )
        else:
            logger.warning(
                "%s holds the %d training captions, for consensus: whoever gets it can read them.",
                *(Path(out), len(neighbour_index.caption_ends) - 1),
            )
    if half or config.decode.consensus != consensus or additions(checkpoint).names:
        # Validation saw other weights, or decoded in another way.
        checkpoint.val_scores = {}
    checkpoint.seen = photos_seen(path, checkpoint)
    if checkpoint.seen and not with_hashes:
        # A photo can be sketched from its look, and not from a digest.
        checkpoint.seen = frozenset(mark for mark in checkpoint.seen if isinstance(mark, int))
    _forget_paths(config)
    content: dict[str, Any] = _export_views(views, with_encoder=with_encoder)
    saved = content["captioner"] = checkpoint.payload()
    for view in saved["views"].values():
        view["description"] = _last_parts(view["description"], views)
    if half:
        saved["weights"] = _halved(saved["weights"])
    own = additions(checkpoint)
    if own.confidence:
        content["confidence"] = dataclasses.asdict(own.confidence)
    if own.names:
        content["names"] = own.names.payload()
    write_portable(out, content)
    views_as_saved = {name: ViewInfo(**view) for name, view in saved["views"].items()}
    return dataclasses.replace(checkpoint, views=views_as_saved)


def _forget_paths(config: Config) -> None:
    has_iod, fresh = config.data.iod is not None, Config()
    for key in keys_with(Role.PRIVATE):
        *sections, name = key.split(".")
        ours, theirs = (functools.reduce(getattr, sections, each) for each in (config, fresh))
        setattr(ours, name, getattr(theirs, name))
    if not has_iod:
        config.data.iod = None
    # How it was trained is of no use without the plug-ins, whose settings may hold paths.
    config.plugins = config.model_plugins()


def _last_parts(description: str, views: Mapping[str, Any]) -> str:
    """A local encoder is described by its path."""
    for view in views.values():
        if view.encoder and not view.encoder.record.revision:
            for name in (view.encoder.record.name, views["primary"].config.backbone):
                description = description.replace(name, Path(name).name)
    return description


def _halved(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The matrices, where they fit. Tied ones stay one tensor."""
    halves = {
        value.data_ptr(): value.half()
        for name, value in weights.items()
        if value.ndim > 1 and value.is_floating_point() and not name.startswith(CLASSIFIER)
    }
    halves = {key: value for key, value in halves.items() if value.isfinite().all()}
    return {name: halves.get(value.data_ptr(), value) for name, value in weights.items()}


def _export_views(views: Mapping[str, Any], *, with_encoder: bool) -> dict[str, Any]:
    """An encoder that cannot be fetched by name always goes into the file."""
    primary, parts = views["primary"].payload(), dict[str, Any]()
    if "encoder" in primary and not primary["encoder"]["revision"]:
        name = Path(primary["encoder"]["name"]).name
        primary["encoder"]["name"] = primary["config"]["backbone"] = name
    if "iod" in views:
        cfg = yaml.safe_load((detector := views["iod"].detector.payload())["config"])
        cfg["DATA"] |= {key: "" for key, value in cfg["DATA"].items() if isinstance(value, str)}
        cfg["MODEL"]["WEIGHTS"] = cfg["OUTPUT_DIR"] = ""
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
            if ENCODER_FILE.fullmatch(name := f"{encoder.fingerprint}/{file.name}"):
                files[name] = torch.from_numpy(np.fromfile(file, np.uint8))
    return files
