"""How much Eq. 3's dictionary does, so that an idle one cannot go unnoticed."""

import torch
from torch import Tensor


@torch.no_grad()
def effect_sums(logits: Tensor, from_context: Tensor, weights: Tensor) -> Tensor:
    """Sums over R regions, to be added over batches and given to `effect`.

    `from_context` [R, K + 1] is Z's part of the `logits`, and `weights` [R, K] weigh its entries.
    """
    rest, mass = logits.float() - from_context.float(), weights.float().sum(dim=1)
    entropy = torch.special.entr(weights / mass[:, None].clamp_min(1e-30)).sum(dim=1)
    changed = logits.argmax(dim=1) != rest.argmax(dim=1)
    # A background region draws almost nothing from Z, so its spread hardly counts.
    parts = mass * entropy, mass, from_context.abs(), rest.abs(), changed, torch.ones_like(mass)
    return torch.stack([part.float().sum() for part in parts])


def effect(sums: Tensor, entries: int) -> dict[str, float]:
    """`spread` is in `entries`, `share` in % of the logits, and `changed` in % of the labels."""
    entropy, mass, context, rest, changed, regions = sums.double().cpu()
    return {
        "entries": entries,
        "spread": float((entropy / mass.clamp_min(1e-30)).exp()),
        "share": float(100 * context / (context + rest).clamp_min(1e-30)),
        "changed": float(100 * changed / regions.clamp_min(1)),
    }
