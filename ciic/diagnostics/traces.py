"""The probability and attention weights of each word of given captions."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from captioner.modeling.inputs import CaptionBatch, ImageBatch
from captioner.modeling.intervention import CausalIntervention
from captioner.modeling.layers import CrossAttention, attention_weights
from captioner.modeling.model import CIIC


class Trace(NamedTuple):
    """For the t words of one caption. Weights are means over the decoder's layers and heads."""

    probabilities: Tensor
    # [t, M]: attention to the primary view's regions.
    regions: Tensor
    # [t, entries] for D1 and D2; empty without the intervention.
    dictionaries: list[Tensor]


@torch.no_grad()
def trace(model: CIIC, images: ImageBatch, captions: Sequence[Sequence[int]]) -> list[Trace]:
    """One teacher-forced pass, with one caption an image."""
    batch = CaptionBatch.of([[caption] for caption in captions]).to(model.device)
    looks: list[Tensor] = []
    draws: list[list[Tensor]] = []

    def look(layer: CrossAttention, arguments: tuple[Any, ...]) -> None:
        x, packing, source = arguments
        queries = layer.split(layer.query(x), packing).squeeze(0)
        looks.append(packing.unpad(attention_weights(queries, source, causal=False).mean(dim=1)))

    def draw(_: CausalIntervention, arguments: tuple[Any, ...]) -> None:
        h, dictionaries = arguments
        draws.append([entries.weights(h) for entries in dictionaries])

    with contextlib.ExitStack() as hooks:
        for module in model.decoder.modules():
            if isinstance(module, CrossAttention | CausalIntervention):
                hook = look if isinstance(module, CrossAttention) else draw
                hooks.enter_context(module.register_forward_pre_hook(hook))
        logits = model.eval()(images.to(model.device), batch.inputs)
    chosen = logits.float().softmax(dim=1).gather(1, batch.targets[:, None])[:, 0]
    # A plug-in's decoder may not attend to the regions.
    looks = looks or [chosen.new_zeros(len(chosen), images.primary.packing.longest)]
    means = [torch.stack(list(layers)).mean(dim=0) for layers in (looks, *zip(*draws, strict=True))]
    parts = [each.cpu().split(list(map(len, captions))) for each in (chosen, *means)]
    mask = images.primary.packing.mask
    counts = [None] * len(captions) if mask is None else mask.flatten(1).sum(dim=1).tolist()
    return [
        Trace(probabilities, regions[:, :count], rest)
        for count, probabilities, regions, *rest in zip(counts, *parts, strict=True)
    ]
