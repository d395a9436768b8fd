"""A whole transformers model, ready to run on a device."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from captioner.runtime.devices import choose_device, choose_dtype
from captioner.runtime.packed_weights import pack_linears

from .files import ModelFiles
from .identity import known_as, weights_identity
from .loading import load_model

# A patch has about 600 values, and a large layer holds 25,000 for it at once.
_PER_PIXEL_VALUE = 64


class FrozenModel:
    """Its weights are loaded when they are first needed."""

    def __init__(self, files: ModelFiles, auto_class: str, device: str = "auto") -> None:
        self.files, self.auto_class, self.device = files, auto_class, choose_device(device)
        self.dtype = choose_dtype("auto", self.device)
        self.identity, self.weights = known_as(files, lambda: weights_identity(self._as_stored))

    @functools.cached_property
    def _as_stored(self) -> Any:
        return load_model(self.files, self.auto_class)

    @functools.cached_property
    def model(self) -> Any:
        for layer in pack_linears(model := self._as_stored.to(self.device)):
            # Autocast would convert these anew for every batch. A tied embedding keeps its type.
            for name, value in list(layer.named_parameters()):
                setattr(layer, name, nn.Parameter(value.to(self.dtype), requires_grad=False))
        return model

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with (
            torch.no_grad(),
            torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32),
        ):
            yield


def photo_bytes(inputs: Mapping[str, Tensor], dtype: torch.dtype) -> int:
    """The memory of a photo's pass through a vision transformer, estimated with room to spare."""
    values = sum(each.numel() for name, each in inputs.items() if name.startswith("pixel_values"))
    return _PER_PIXEL_VALUE * values * dtype.itemsize
