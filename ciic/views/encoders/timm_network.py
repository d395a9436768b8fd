"""A vision network from timm."""

from pathlib import Path
from typing import Any

import timm
from PIL import Image
from torch import Tensor

from .network import Network, Preprocessing, as_map


class TimmNetwork(Network):
    def __init__(self, address: str, model: Any) -> None:
        self.model: Any = model
        self.address, data = address, timm.data.resolve_model_data_config(self.model)
        mean, std = (tuple(255 * value for value in data[key]) for key in ("mean", "std"))
        resample = Image.Resampling[data["interpolation"].upper()]
        self.own = Preprocessing(data["input_size"][-1], mean, std, int(resample))
        self.patch = getattr(getattr(self.model, "patch_embed", None), "patch_size", (1,))[0]

    def resize(self, size: int) -> None:
        if size != self.own.size and hasattr(self.model, "set_input_size"):
            self.model.set_input_size(img_size=(size, size))

    def run(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        found = self.model.forward_features(pixels)
        summary = self.model.forward_head(found, pre_logits=True)
        if found.ndim == 3:
            found = as_map(found, getattr(self.model, "num_prefix_tokens", 0), self.address)
        elif getattr(self.model, "output_fmt", None) == "NHWC":
            found = found.permute(0, 3, 1, 2)
        return found, summary

    def save(self, folder: Path) -> None:
        from timm.models._hub import save_for_hf

        save_for_hf(self.model, str(folder), safe_serialization=True)
