"""A frozen encoder, and the record by which a run finds the very same one again."""

import contextlib
import os
import shutil
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captioner.errors import InputError
from captioner.runtime.devices import has_bfloat16
from captioner.storage.writing import atomic_write

from ...pretrained.identity import weights_identity
from .. import EXTRACTORS
from ..photos import Pixels
from .cache import TokenCache
from .network import Network, Preprocessing
from .sources import LOCAL_COPY, load_network
from .speed import HAS_INT8, align_attention_inputs, use_int8

_LARGEST = torch.finfo(torch.float16).max


@dataclass(frozen=True)
class EncoderRecord:
    """Which encoder is wanted. Opening it fills in what was left as None."""

    name: str
    size: int | None = None
    precision: str = "float32"
    # The commit on the hub. It stays None for local files.
    revision: str | None = None
    # A hash of the weights and the preprocessing.
    fingerprint: str | None = None


class Encoded(NamedTuple):
    # The last feature map, [B, D, side, side].
    maps: Tensor
    # The model's own summary of each photo, [B, D].
    summary: Tensor
    # Like `maps`, from a transformer's earlier block. Other networks give no channels here.
    earlier: Tensor


class Encoder:
    """Not a torch module, so that no model which uses it saves, copies or trains its weights."""

    def __init__(
        self, record: EncoderRecord, network: Network, device: str, weights: str | None = None
    ) -> None:
        self.preprocessing = _preprocessing(record, network)
        fingerprint = weights_identity(network.model, self.preprocessing)
        self.record = replace(record, size=self.preprocessing.size, fingerprint=fingerprint)
        self.network, self.device, self.weights = network, device, weights
        # The copy in a run folder that it was loaded from, if any.
        self.source: Path | None = None
        self.fingerprint = fingerprint
        network.resize(self.preprocessing.size)
        network.model.eval().requires_grad_(False).to(device)
        self.reduced = record.precision == "bfloat16" or (
            record.precision in ("auto", "int8") and has_bfloat16(torch.device(device))
        )
        is_int8 = record.precision == "int8" and device == "cpu" and HAS_INT8
        self.cache = _caches.setdefault(
            (fingerprint, self.reduced, is_int8), TokenCache(fingerprint)
        )
        align_attention_inputs(network.model)
        if is_int8:
            use_int8(network.blocks(), torch.bfloat16 if self.reduced else torch.float32)
        if self.reduced:
            for layer in network.model.modules():
                if isinstance(layer, nn.Linear):
                    # Autocast would convert these anew for every batch.
                    layer.to(torch.bfloat16)
        self._earlier_block = network.earlier_block()
        shape = network.shape(self.preprocessing.size) or self._tried_shape()
        self.width, self.side, self.earlier_width = shape

    def _tried_shape(self) -> tuple[int, int, int]:
        try:
            probe = self._run([self.preprocessing.square(np.zeros((1, 1, 3), np.uint8))])
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{self.record.name}: cannot encode a photo of {self.record.size} px ({cause}). "
                f"Its own size is {self.network.own.size}."
            ) from error
        return probe.maps.shape[1], probe.maps.shape[2], probe.earlier.shape[1]

    def __deepcopy__(self, _: object) -> "Encoder":
        return self

    def __call__(self, photos: Sequence[Pixels]) -> Encoded:
        """RGB photos, rounded to float16 whether they were in the cache or not."""
        squares = [self.preprocessing.square(photo) for photo in photos]
        keys = list(map(self.cache.key, squares))
        found = {key: kept for key in keys if (kept := self.cache.get(key)) is not None}
        if new := {k: square for k, square in zip(keys, squares, strict=True) if k not in found}:
            tokens = _packed(self._run(list(new.values())))
            for key, encoded in zip(new, tokens.cpu().numpy(), strict=True):
                found[key] = encoded
                self.cache.put(key, encoded)
        if len(new) < len(keys):
            tokens = torch.from_numpy(np.stack([found[key] for key in keys])).to(self.device)
        tokens = tokens.float()
        maps = tokens[:, 1:].unflatten(1, (-1, self.side, self.side)).permute(0, 1, 4, 2, 3)
        return Encoded(maps[:, 0], tokens[:, 0], maps[:, 1:].flatten(1, 2))

    def key(self, photo: Pixels) -> str:
        """The name of a photo's tokens in the cache."""
        return self.cache.key(self.preprocessing.square(photo))

    def store(self, beside: Path) -> None:
        """Copy the weights beside an extractor's file, where `open_encoder` looks first."""
        folder = _copy_beside(beside, self.fingerprint)
        if folder.is_dir():
            return
        with atomic_write(folder) as partial:
            if self.source and self.source.is_dir():
                shutil.copytree(self.source, partial)
            else:
                partial.mkdir()
                # Loaded anew, since ours may have been resized or rounded.
                load_network(self.record.name, self.record.revision, self.weights)[0].save(partial)

    @torch.no_grad()
    def _run(self, squares: Sequence[Pixels]) -> Encoded:
        seen, block = [], self._earlier_block
        with (
            block.register_forward_hook(lambda *call: seen.append(call[2]))
            if block
            else contextlib.nullcontext(),
            torch.autocast(torch.device(self.device).type, torch.bfloat16, self.reduced),
        ):
            maps, summary = self.network.run(self.preprocessing.inputs(squares, self.device))
        if summary is None or summary[0].numel() != maps.shape[1]:
            summary = maps.mean(dim=(2, 3))
        earlier, (width, side) = maps[:, :0], maps.shape[1:3]
        for tokens in (each[0] if isinstance(each, tuple) else each for each in seen[:1]):
            if tokens.ndim == 3 and tokens.shape[2] == width and side**2 <= tokens.shape[1]:
                # Before the last norm, a few values can be too large for float16.
                tokens = F.layer_norm(tokens[:, -(side**2) :].float(), [width])
                earlier = tokens.mT.unflatten(2, (side, side))
        return Encoded(maps, summary.flatten(1), earlier)


def _packed(encoded: Encoded) -> Tensor:
    """For each photo, rows of D: the summary, the last map's cells, and any earlier ones."""
    cells = [each.flatten(2).mT for each in (encoded.maps, encoded.earlier) if each.numel()]
    rows = torch.cat([each.half() for each in (encoded.summary[:, None], *cells)], dim=1)
    return rows.clamp_(-_LARGEST, _LARGEST)


_in_use = weakref.WeakValueDictionary[tuple[EncoderRecord, str], Encoder]()
# Encoders that give the same tokens share a cache, even if they were opened under other names.
_caches = weakref.WeakValueDictionary[tuple[str, bool, bool], TokenCache]()


def open_encoder(
    record: EncoderRecord, device: str, near: Path | None = None, weights: str | None = None
) -> Encoder:
    """The encoder of a record, shared with any view that already uses it.

    A copy beside the file `near`, or in a run around it, comes first. Other weights than the
    recorded ones are refused.
    """
    if shared := _in_use.get((record, device)):
        return shared
    stored = _stored_copy(record, near)
    if not stored and record.fingerprint and (local := os.environ.get(LOCAL_COPY)):
        stored = Path(local)
        if not stored.is_dir():
            raise InputError(f"{local}: no such folder. Correct or unset {LOCAL_COPY}.")
    if stored:
        network = load_network(str(stored))[0]
    else:
        network, revision = load_network(record.name, record.revision, weights)
        name = record.name if revision or weights else str(Path(record.name).resolve())
        record = replace(record, name=name, revision=revision)
    encoder = Encoder(record, network, device, weights)
    encoder.source = stored
    if record.fingerprint not in (None, encoder.fingerprint):
        raise InputError(
            f"{stored or record.name}: has other weights or preprocessing ({encoder.fingerprint}) "
            f"than the encoder that this run was trained with ({record.fingerprint}). Restore "
            "that one, or train in a new folder."
        )
    _in_use[encoder.record, device] = encoder
    return encoder


def _copy_beside(file: Path, fingerprint: str) -> Path:
    return file.parent / "encoders" / fingerprint


def _stored_copy(record: EncoderRecord, near: Path | None) -> Path | None:
    if near is None or not record.fingerprint or not record.fingerprint.isalnum():
        return None
    near = near.resolve()
    files = [near, *(root / EXTRACTORS / near.name for root in near.parents)]
    copies = (_copy_beside(file, record.fingerprint) for file in files)
    return next((folder for folder in copies if os.access(folder, os.R_OK)), None)


def _preprocessing(record: EncoderRecord, network: Network) -> Preprocessing:
    patch = network.patch
    # A few models ignore the last rows of their own size, as with 384 px in patches of 14.
    size = record.size or network.own.size // patch * patch
    if size % patch:
        below = max(patch, size - size % patch)
        raise InputError(
            f"{record.name} cuts a photo into patches of {patch} px, and a size of {size} is no "
            f"multiple of that. Use {below} or {below + patch}, or its own, {network.own.size}."
        )
    return network.own._replace(size=size)
