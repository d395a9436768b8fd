"""A vision network from Hugging Face's transformers. Of a two-tower model, the vision tower."""

import inspect
from pathlib import Path
from typing import Any

import transformers
from torch import Tensor

from ...pretrained.files import ModelFiles
from ...pretrained.loading import load_config, load_model, load_part, quiet
from .network import Network, Preprocessing, as_map


class TransformersNetwork(Network):
    def __init__(self, files: ModelFiles) -> None:
        config, self.processor = _vision_config(files), load_part(files, "AutoImageProcessor")
        self.model: Any = load_model(files, "AutoModel", config)
        patch = getattr(config, "patch_size", 1)
        self.name, self.own = files.name, _preprocessing(self.processor)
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
        with quiet():
            self.model.save_pretrained(folder)
            self.processor.save_pretrained(folder)


def _vision_config(files: ModelFiles) -> Any:
    config = load_config(files)
    config = getattr(config, "vision_config", config)
    model = transformers.MODEL_MAPPING.get(type(config), None)
    if getattr(model, "main_input_name", None) != "pixel_values":
        raise files.refusal(f"a {files.kind} model is no image encoder")
    if hasattr(config, "mask_ratio") or config.is_encoder_decoder:
        raise files.refusal(f"a {files.kind} model's tokens are not the photo's patches in order")
    return config


def _preprocessing(processor: Any) -> Preprocessing:
    sides = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
    unit = 1 / processor.rescale_factor if processor.do_rescale else 1
    mean, std = [0.0] * 3, [1.0] * 3
    if processor.do_normalize:
        mean, std = processor.image_mean, processor.image_std
    mean, std = ([round(unit * value, 6) for value in each] for each in (mean, std))
    size = sides.get("height") or sides.get("shortest_edge")
    return Preprocessing(int(size), tuple(mean), tuple(std), int(processor.resample))
