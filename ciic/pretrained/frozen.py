"""A whole transformers model, ready to run on a device."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from captioner.runtime.devices import choose_device, choose_dtype
from captioner.runtime.packed_weights import pack_linears
from captioner.storage.cache import cache_folder

from ..storage.memo import Memo
from .files import ModelFiles
from .identity import weights_identity
from .loading import load_model


class FrozenModel:
    """Its weights are loaded when they are first needed."""

    def __init__(self, files: ModelFiles, auto_class: str, device: str = "auto") -> None:
        self.files, self.auto_class, self.device = files, auto_class, choose_device(device)
        self.dtype = choose_dtype("auto", self.device)
        known = Memo(cache_folder("identities") / "weights.sqlite")
        (self.weights,) = known([files.stamp()], lambda _: [weights_identity(self._as_stored)])
        # For people to read, and without a path of this machine.
        name = files.name if files.revision else Path(files.name).resolve().name
        self.identity = f"{name}@{self.weights[:8]}"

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
