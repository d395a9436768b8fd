"""A vision network from Hugging Face's transformers. Of a two-tower model, the vision tower."""

import contextlib
import inspect
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from captioner.errors import InputError, listing

from .network import Network, Preprocessing, as_map

logger = logging.getLogger(__name__)


class TransformersNetwork(Network):
    def __init__(self, name: str, revision: str | None, description: dict[str, Any]) -> None:
        """`description` is the model's config.json."""
        config = _vision_config(name, description)
        self.processor = pretrained(transformers.AutoImageProcessor, name, revision)
        options = {"config": config, "dtype": torch.float32, "output_loading_info": True}
        self.model: Any
        self.model, loaded = pretrained(transformers.AutoModel, name, revision, **options)
        missing = sorted(loaded["missing_keys"])
        if any(key.startswith("pooler.") for key in missing):
            # A classifier's file has none, and transformers has made one up.
            self.model.pooler = None
        if missing := [key for key in missing if not key.startswith("pooler.")]:
            raise InputError(
                f"{name}: its files lack {len(missing)} of the encoder's weights, such as "
                f"{listing(missing, 2)}. Choose a model that is an image encoder by itself."
            )
        patch = getattr(config, "patch_size", 1)
        self.name, self.own = name, _preprocessing(self.processor)
        self.patch = patch if isinstance(patch, int) else patch[0]
        self.options: dict[str, bool] = {}

    def resize(self, size: int) -> None:
        option = "interpolate_pos_encoding"
        if option in inspect.signature(self.model.forward).parameters:
            self.options = {option: size != self.own.size}

    def run(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        output = self.model(pixel_values=pixels, **self.options)
        found, summary = output.last_hidden_state, getattr(output, "pooler_output", None)
        if found.ndim == 3:
            # Swin ends with fewer tokens than patches, and has no prefix.
            prefix = max(0, found.shape[1] - (pixels.shape[-1] // self.patch) ** 2)
            summary = found[:, 0] if summary is None and prefix else summary
            found = as_map(found, prefix, self.name)
        return found, summary

    def save(self, folder: Path) -> None:
        with _quiet():
            self.model.save_pretrained(folder)
            self.processor.save_pretrained(folder)


def pretrained(kind: Any, name: str, revision: str | None, **options: Any) -> Any:
    options |= {"revision": revision, "trust_remote_code": False}
    with _quiet():
        # A commit's files never change, and asking a hub that is down takes a minute.
        # But a tokenizer may load wrongly from a cache that only the image encoder has filled.
        if kind not in (transformers.AutoProcessor, transformers.AutoTokenizer):
            with contextlib.suppress(OSError):
                return kind.from_pretrained(name, local_files_only=True, **options)
        if "config" in options:
            logger.info("Downloading %s, once.", name)
        return kind.from_pretrained(name, **options)


def safe_config(name: str, description: dict[str, Any]) -> Any:
    kind = description.get("model_type")
    if kind not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"{name}: transformers knows no model of the type {kind!r}, and CIIC runs no code "
            "that comes with a model. Choose another, or upgrade transformers."
        )
    with _quiet():
        return transformers.AutoConfig.for_model(**_without_code(description))


def _vision_config(name: str, description: dict[str, Any]) -> Any:
    kind, config = description.get("model_type"), safe_config(name, description)
    config = getattr(config, "vision_config", config)
    model = transformers.MODEL_MAPPING.get(type(config), None)
    if getattr(model, "main_input_name", None) != "pixel_values":
        raise InputError(
            f"{name}: a {kind} model is no image encoder. Choose one that takes photos, such as "
            "google/siglip-base-patch16-224."
        )
    if hasattr(config, "mask_ratio") or config.is_encoder_decoder:
        raise InputError(
            f"{name}: a {kind} model's tokens are not the photo's patches in order. Choose "
            "another encoder."
        )
    return config


def _without_code(description: dict[str, Any]) -> dict[str, Any]:
    """Some keys of a config.json name classes or kernels to download and run."""
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in description.items()
        if not key.startswith(("_", "auto_map", "quantization")) and "implementation" not in key
    }


def _preprocessing(processor: Any) -> Preprocessing:
    sides = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
    unit = 1 / processor.rescale_factor if processor.do_rescale else 1
    mean, std = [0.0] * 3, [1.0] * 3
    if processor.do_normalize:
        mean, std = processor.image_mean, processor.image_std
    mean, std = ([round(unit * value, 6) for value in each] for each in (mean, std))
    size = sides.get("height") or sides.get("shortest_edge")
    return Preprocessing(int(size), tuple(mean), tuple(std), int(processor.resample))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """transformers would list every weight of the text tower as unexpected."""
    logs = transformers.logging
    level = logs.get_verbosity()
    logs.set_verbosity_error()
    try:
        yield
    finally:
        logs.set_verbosity(level)
