"""How much D1 and D2 do in a trained model, so that an idle one cannot go unnoticed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from captioner.data.batches import Batch
from captioner.data.images import CaptionedImage
from captioner.generation.stored import StoreCaptioner
from captioner.modeling.intervention import DICTIONARY_NAMES, CausalIntervention
from captioner.modeling.model import CIIC
from captioner.training.validation import reference_batches

# They are measured on so many images.
_EFFECT_IMAGES = 500


@torch.no_grad()
def effects(model: CIIC, batches: Iterable[Batch]) -> dict[str, float]:
    """Figures such as "D2/changed", over the words of the batches' captions.

    `spread` is over how many of the `entries` a word's attention lies, by its entropy. With the
    dictionary switched off, `share` % of the logits go, and `changed` % of the top words change.
    """
    if not any(isinstance(module, CausalIntervention) for module in model.decoder.modules()):
        return {}
    found = {}
    totals = torch.stack([_sums(model.eval(), batch) for batch in batches]).sum(dim=0).cpu()
    for name, row in zip(DICTIONARY_NAMES, totals, strict=False):
        entries, entropy, lost, rest, changed, words = row
        found[f"{name}/entries"] = float((entries / words).round())
        found[f"{name}/spread"] = float((entropy / words).exp())
        found[f"{name}/share"] = float(100 * lost / (lost + rest))
        found[f"{name}/changed"] = float(100 * changed / words)
    return found


def describe_effects(found: Mapping[str, Any], choices: str = "top words") -> list[str]:
    """A sentence for each dictionary among these figures."""
    return [
        f"{name}'s attention is on {found[f'{name}/spread']:.1f} of {found[f'{name}/entries']:.0f} "
        f"entries; it gives {found[f'{name}/share']:.1f}% of the logits, and changes "
        f"{found[f'{name}/changed']:.1f}% of the {choices}"
        for name in (key.removesuffix("/share") for key in found if key.endswith("/share"))
    ]


def _sums(model: CIIC, batch: Batch) -> Tensor:
    """A row for each dictionary."""
    assert batch.captions
    decoder, tokens, queries = model.decoder, batch.captions.inputs, list[Tensor]()
    memory = decoder.remember(model.encoder(batch.images), batch.images.primary.packing)

    def note(_: object, arguments: tuple[Any, ...]) -> None:
        queries.append(arguments[0])

    modules = (each for each in decoder.modules() if isinstance(each, CausalIntervention))
    hooks = [module.register_forward_pre_hook(note) for module in modules]
    try:
        logits = _centred(decoder(tokens, memory))
    finally:
        for hook in hooks:
            hook.remove()
    # A plug-in's layer may leave its intervention unused.
    used = memory.dictionaries if queries else []
    rows = []
    for entries in used:
        others = [each.constant() if each is entries else each for each in used]
        without = _centred(decoder(tokens, replace(memory, dictionaries=others)))
        entropy = sum(torch.special.entr(entries.weights(h)).sum() for h in queries) / len(queries)
        changed = logits.argmax(dim=1) != without.argmax(dim=1)
        parts = entropy, (logits - without).abs().sum(), without.abs().sum(), changed.sum()
        rows.append([len(entries.keys) * len(logits), *map(float, parts), len(logits)])
    return torch.tensor(rows, dtype=torch.float64)


def _centred(logits: Tensor) -> Tensor:
    """What all words share has no bearing on their probabilities."""
    return logits - logits.mean(dim=1, keepdim=True)


def effects_on(member: StoreCaptioner, images: Sequence[CaptionedImage]) -> dict[str, float]:
    """What D1 and D2 do for the references of the first images."""
    few = [image for image in images if any(image.tokenized)][:_EFFECT_IMAGES]
    return effects(member.checkpoint.model, reference_batches(member, few)) if few else {}
