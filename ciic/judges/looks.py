"""A chat model's passes over photos and the questions about them."""

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ..pretrained.image_to_text import joined


class Shown(NamedTuple):
    """A photo as the model takes it, in a chat with some question."""

    inputs: dict[str, Tensor]
    # The tokens before the question, which are the same for every question.
    start: int

    def by_token(self) -> dict[str, Tensor]:
        """Those of the inputs that have an entry for each token."""
        shape = self.inputs["input_ids"].shape
        return {
            name: value
            for name, value in self.inputs.items()
            if value.shape[:2] == shape and not name.startswith(("pixel", "image"))
        }

    def going_on(self, tail: Sequence[int], device: torch.device) -> dict[str, Tensor]:
        """The inputs, with these tokens in place of the question and all that follows it."""
        # Masks and token types go on as they end.
        places = [*range(self.start), *[-1] * len(tail)]
        found = self.inputs | {name: value[:, places] for name, value in self.by_token().items()}
        found["input_ids"][0, self.start :] = torch.tensor(tail)
        return {name: value.to(device) for name, value in found.items()}


class Asked(NamedTuple):
    # Its photo's place in the look, and the tokens from the question on.
    photo: int
    tail: list[int]


class Look(Protocol):
    def logits(self, rows: Sequence[Asked]) -> Tensor:
        """[N, V]: of the token after each."""


class SharedLook:
    """One pass over photos of the same shapes, from whose cache all their questions go on."""

    def __init__(self, network: Any, photos: Sequence[Shown]) -> None:
        self.network, self.device = network, network.device
        inputs = joined([photo.going_on([], self.device) for photo in photos], self.device)
        self.cache = network(**inputs, use_cache=True, logits_to_keep=1).past_key_values
        # Qwen keeps the rest of its cache here: by how much each photo shifts the positions.
        self.shifts = getattr(network.base_model, "rope_deltas", None)

    def logits(self, rows: Sequence[Asked]) -> Tensor:
        photos = torch.tensor([row.photo for row in rows])
        cache = copy.deepcopy(self.cache)
        cache.reorder_cache(photos.to(self.device))
        if self.shifts is not None:
            self.network.base_model.rope_deltas = self.shifts[photos]
        # Padding comes after the token that is read, so it needs no mask.
        longest = max(len(row.tail) for row in rows)
        ids = torch.tensor([tail + tail[-1:] * (longest - len(tail)) for _, tail in rows])
        ends = torch.tensor([len(row.tail) - 1 for row in rows])

        def only_ends(_head: Any, inputs: tuple[Tensor]) -> Tensor:
            return inputs[0][torch.arange(len(rows)), ends][:, None]

        with self.network.get_output_embeddings().register_forward_pre_hook(only_ends):
            found = self.network(input_ids=ids.to(self.device), past_key_values=cache)
        logits: Tensor = found.logits[:, 0]
        return logits


class FreshLook:
    """The whole model for each question. It is slow, and right for every model."""

    def __init__(self, network: Any, photos: Sequence[Shown]) -> None:
        self.network, self.photos = network, photos

    def logits(self, rows: Sequence[Asked]) -> Tensor:
        chats = (self.photos[photo].going_on(tail, self.network.device) for photo, tail in rows)
        found = (self.network(**chat, use_cache=False, logits_to_keep=1) for chat in chats)
        return torch.cat([each.logits[:, -1] for each in found])


def shared_gap(network: Any, photos: Sequence[Shown], rows: Sequence[Asked]) -> float:
    """How far a shared look's logits are from fresh ones, as a part of their spread."""
    # A mask of the photo's tiles would be dropped, which bfloat16's rounding might hide.
    if any(value.ndim > 2 for value in photos[0].by_token().values()):
        return math.inf
    fresh = FreshLook(network, photos).logits(rows).float()
    try:
        shared = SharedLook(network, photos).logits(rows).float()
    except torch.OutOfMemoryError:
        raise
    except Exception:  # A model that cannot go on from its cache fails in its own way.
        return math.inf
    return float(((shared - fresh).std(dim=1) / fresh.std(dim=1)).max())
