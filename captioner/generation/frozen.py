"""A model as search uses it: in its precision, and with all that no word changes made once."""

import copy
import math
import weakref
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..modeling.decoder import Decoder, Memory
from ..modeling.inputs import ImageBatch
from ..modeling.intervention import Entries
from ..modeling.layers import KeyValues
from ..modeling.model import CIIC
from ..runtime.packed_weights import Product, pack, pack_linears, packed_dtype

# Attention's kernel does not split its keys among a GPU's cores, so it suits only a few.
_FEW_ENTRIES = 512

# Each decoder's copy in a reduced precision, and the state of the weights that it was made from.
_copies = weakref.WeakKeyDictionary[Decoder, tuple[Decoder, object]]()


def search_dtype(model: CIIC) -> torch.dtype | None:
    """Under autocast, as in an SCST step, that one's."""
    kind = model.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else model.search_dtype


@torch.no_grad()
def encoded(model: CIIC, images: ImageBatch) -> ImageBatch:
    """Once for any number of searches."""
    pack_linears(model)
    dtype = search_dtype(model)
    with torch.autocast(model.device.type, dtype, dtype is not None):
        return model.encode(images)


def decoder_in(model: CIIC, dtype: torch.dtype | None) -> Decoder:
    """Autocast would cast before every layer, at every word. A copy in that type casts nothing."""
    decoder = model.decoder
    if dtype is None:
        return decoder
    weights = decoder.state_dict(keep_vars=True)
    state = [(each.data_ptr(), each._version) for each in weights.values()]
    twin, made_from = _copies.get(decoder, (None, None))
    if twin is None or (twin.output.weight.dtype, twin.output.weight.device) != (
        dtype,
        model.device,
    ):
        twin = copy.deepcopy(decoder).requires_grad_(False)
        # Buffers that are not stored, such as the positions' frequencies, stay exact.
        for each in twin.state_dict(keep_vars=True).values():
            each.grad, each.data = None, each.data.to(dtype) if each.is_floating_point() else each
    elif made_from != state:
        torch._foreach_copy_(list(twin.state_dict().values()), list(decoder.state_dict().values()))
    _copies[decoder] = twin, state
    return twin.train(decoder.training)


def memory_of(decoder: Decoder, images: ImageBatch) -> Memory:
    assert images.encoded is not None
    weight = decoder.output.weight
    memory = decoder.remember(images.encoded.to(weight), images.primary.packing.to(weight.device))
    return Memory(list(map(_ready, memory.layers)), list(map(_quickest, memory.dictionaries)))


def _ready(source: KeyValues) -> KeyValues:
    """With its mask as numbers, which attention would otherwise make at every word."""
    keys, real = source.keys, source.mask
    if real is None:
        return source
    mask = keys.new_zeros(len(keys), 1, 1, keys.shape[2])
    return source._replace(mask=mask.masked_fill_(~real, -math.inf))


def _quickest(plain: Entries) -> Entries:
    if len(plain.keys) > _FEW_ENTRIES and (dtype := packed_dtype(plain.keys)):
        matrices = plain.keys * plain.scale(), plain.values.T
        by_keys, by_values = (pack(each, None, dtype) for each in matrices)
        return _Packed(**vars(plain), by_keys=by_keys, by_values=by_values)
    if len(plain.keys) <= _FEW_ENTRIES and plain.projection is None:
        return _Few(plain.keys, plain.values)
    return _Scaled(plain.keys * plain.scale(), plain.values, plain.projection)


class _Few(Entries):
    def expectation(self, h: Tensor) -> Tensor:
        queries, keys, values = (each[None, None] for each in (h, self.keys, self.values))
        return F.scaled_dot_product_attention(queries, keys, values)[0, 0]


class _Scaled(Entries):
    def scores(self, queries: Tensor) -> Tensor:
        return F.linear(queries, self.keys)


@dataclass(frozen=True, kw_only=True)
class _Packed(Entries):
    """Every layer and step reads the same dictionary, so on a CPU a large one is packed once."""

    by_keys: Product
    by_values: Product

    def scores(self, queries: Tensor) -> Tensor:
        return self.by_keys(queries)

    def mean(self, weights: Tensor) -> Tensor:
        return self.by_values(weights)
