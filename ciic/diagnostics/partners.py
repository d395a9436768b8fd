"""CHAIR on the photos where an object lacks its usual partner, such as skis without a person."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from captioner.metrics.chair import Chair, tally_objects
from captioner.metrics.standard import Scoring
from captioner.metrics.tally import Tally, divide, ratio

# A class's usual partners are in this part of its training photos, of which it has so many.
_USUAL, _LEAST_PHOTOS = 0.5, 20

# Each class's usual partners.
Partners = Mapping[str, Collection[str]]


def usual_partners(
    chair: Chair, train: Iterable[str], objects: Mapping[str, Collection[str]] | None = None
) -> dict[str, list[str]]:
    """From the boxes of the training photos with these ids, which are by default `chair`'s."""
    objects = chair.objects if objects is None else objects
    photos = [set(map(chair.rules.class_of, objects.get(image_id, ()))) for image_id in train]
    alone = Counter(itertools.chain(*photos))
    together = Counter(pair for classes in photos for pair in itertools.permutations(classes, 2))
    found: dict[str, list[str]] = {}
    for (name, partner), count in sorted(together.items()):
        if alone[name] >= _LEAST_PHOTOS and count >= _USUAL * alone[name]:
            found.setdefault(name, []).append(partner)
    return found


def tally_apart(partners: Partners | None, scoring: Scoring) -> list[Tally]:
    """The share of such photos, CHAIR on them alone, and how often the partner is invented."""
    if not (partners and (checks := list(scoring.checks.values()))):
        return []
    lacking = [
        {p for name in check.present for p in partners.get(name, ())}
        - check.present
        - check.implied
        for check in checks
    ]
    apart = np.array(list(map(bool, lacking)))
    invented = [
        any(each.name in absent for each in check.mentioned)
        for check, absent in zip(checks, lacking, strict=True)
    ]

    def within(tally: Tally) -> Tally:
        (name,) = tally.total()
        return Tally(
            tally.rows * apart[:, None],
            lambda sums: {f"Apart{name}": 100 * divide(sums[:, 0], sums[:, 1], math.nan)},
        )

    return [
        ratio("ApartPhotos", apart),
        *map(within, tally_objects(checks)),
        ratio("PartnerInvented", invented, apart, empty=math.nan),
    ]
