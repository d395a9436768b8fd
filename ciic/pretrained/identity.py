"""A pretrained model is known by its weights, wherever they came from."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from captioner.storage.cache import cache_folder
from captioner.storage.digests import value_digest

from ..storage.memo import Memo
from .files import ModelFiles
from .loading import load_model

_MOST_TENSORS = 2**20


class Known(NamedTuple):
    # For people to read, and without a path of this machine.
    identity: str
    weights: str


def known_as(files: ModelFiles, identify: Callable[[], str]) -> Known:
    """`identify` gives the weights' hash, and is asked only once for the same files."""
    (weights,) = facts()([files.stamp()], lambda _: [identify()])
    name = files.name if files.revision else Path(files.name).resolve().name
    return Known(f"{name}@{weights[:8]}", weights)


def facts() -> Memo:
    """What was once found out about models' files."""
    return Memo(cache_folder("identities") / "weights.sqlite")


def weights_identity(model: nn.Module, *settings: object) -> str:
    """Of a model in float32. Without the weights' names, which vary with a library's version."""
    with ThreadPoolExecutor(8) as pool:
        return _joined(pool.map(_hash, _weights(model)), *settings)


def stored_identity(files: ModelFiles, auto_class: str) -> str:
    """What `weights_identity` gives for the loaded model, with one tensor in memory at a time.

    Quantised weights have no float32 form, so such a model is known by its files.
    """
    if files.is_quantised:
        return value_digest(files.identity())[:16]
    # Made beforehand, since small tensors between the large ones keep malloc from reusing those.
    numbers, stand_ins = dict[str, int](), torch.arange(float(_MOST_TENSORS))

    def let_go(_module: nn.Module, _name: str, weight: nn.Parameter) -> None:
        # transformers marks what it has read from a file. A tied weight comes here twice.
        is_read = getattr(weight, "_is_hf_initialized", False) and not weight.is_meta
        if is_read and weight.is_floating_point() and not hasattr(weight, "own_hash"):
            vars(weight)["own_hash"] = found = _hash(weight)
            # One number stands in, as transformers compares two weights before it ties them.
            weight.data = stand_ins[numbers.setdefault(found, len(numbers))].expand(weight.shape)

    # Its own loader renames, merges and ties the stored tensors. It would also read them ahead.
    with (
        register_module_parameter_registration_hook(let_go),
        mock.patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"),
    ):
        model = load_model(files, auto_class)
    return _joined(getattr(each, "own_hash", None) or _hash(each) for each in _weights(model))


def _weights(model: nn.Module) -> list[Tensor]:
    return [each for each in model.state_dict(keep_vars=True).values() if each.is_floating_point()]


def _hash(weight: Tensor) -> str:
    return hashlib.sha256(weight.detach().contiguous().numpy()).hexdigest()


def _joined(hashes: Iterable[str], *settings: object) -> str:
    return hashlib.sha256(json.dumps([*settings, sorted(hashes)]).encode()).hexdigest()[:16]
