"""Writing a model as a portable file."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import torch

from captioner.config import Config
from captioner.storage.writing import refuse_overwrite

from ..runs.portable import write_portable
from ..views.exported import export_views
from ..views.photo_captioner import PhotoCaptioner

logger = logging.getLogger(__name__)


def export(
    model: str | Path,
    out: Path,
    *,
    captions: bool = True,
    half: bool = False,
    with_encoder: bool = False,
) -> None:
    refuse_overwrite(out, [model])
    captioner = PhotoCaptioner.load(model, "cpu")
    checkpoint = dataclasses.replace(captioner.checkpoint, training=None)
    config = checkpoint.config
    if precedents := checkpoint.precedents:
        if not captions or config.decode.consensus == "samples":
            if config.decode.consensus != "samples":
                logger.warning("Without neighbours, consensus uses samples, so captions change.")
            checkpoint.precedents, config.decode.consensus = (
                precedents.without_captions(),
                "samples",
            )
        else:
            logger.warning(
                "%s holds the %d training captions, for consensus: whoever gets it can read them. "
                "--no-captions leaves them out.",
                *(out, len(precedents.caption_ends) - 1),
            )
    _forget_paths(config)
    content: dict[str, Any] = export_views(captioner.views, with_encoder=with_encoder)
    saved = content["captioner"] = checkpoint.payload()
    for view in saved["views"].values():
        view["description"] = _last_parts(view["description"], captioner)
    if half:
        saved["weights"] = _halved(saved["weights"])
    if checkpoint.confidence:
        content["confidence"] = dataclasses.asdict(checkpoint.confidence)
    write_portable(out, content)


def _forget_paths(config: Config) -> None:
    fresh, data = Config(), config.data
    config.out, config.device, config.xe.init, config.scst.init = fresh.out, "auto", None, None
    data.captions, data.primary, data.glove = (
        fresh.data.captions,
        fresh.data.primary,
        fresh.data.glove,
    )
    data.iod, data.instances, data.object_words = data.iod and fresh.data.iod, None, None


def _last_parts(description: str, captioner: PhotoCaptioner) -> str:
    """A local encoder is described by its path."""
    views: dict[str, Any] = dict(captioner.views)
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
        if value.ndim > 1 and value.is_floating_point() and not name.startswith("evidence.")
    }
    halves = {key: value for key, value in halves.items() if value.isfinite().all()}
    return {name: halves.get(value.data_ptr(), value) for name, value in weights.items()}
