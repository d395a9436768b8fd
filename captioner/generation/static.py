"""A search whose steps all have the same shapes and tensors, so that one graph serves them all."""

import weakref

import torch

from ..modeling.decoder import Decoder
from ..runtime.trees import map_tensors, tensors_of
from .steps import State

# Enough for training and validation, each with a beam and with samples.
_MOST_KEPT = 4

_kept = weakref.WeakKeyDictionary[Decoder, dict[str, State]]()


def in_fixed_tensors(state: State, owner: Decoder) -> State:
    """`state` in the tensors of an earlier search like it, since a CUDA graph knows its addresses.

    If that one had more images, copies of the last one fill it up.
    """
    first = state.words.new_zeros(1)
    kind = repr(map_tensors(state.select(first), lambda t: (t.shape, t.dtype, t.device)))
    kept = _kept.setdefault(owner, {})
    held = kept.pop(kind, None)
    if held is None or len(held.words) < len(state.words):
        held = map_tensors(state, lambda t: t.detach().clone(memory_format=torch.contiguous_format))
        for tensor in tensors_of(held):
            torch._dynamo.mark_static_address(tensor, guard=False)
    else:
        if len(held.words) > len(state.words):
            rows = torch.arange(len(held.words), device=first.device)
            state = state.select(rows.clamp_max(len(state.words) - 1))
        for ours, new in zip(tensors_of(held), tensors_of(state), strict=True):
            ours.copy_(new)
    kept[kind] = held
    if len(kept) > _MOST_KEPT:
        del kept[next(iter(kept))]
    return held
