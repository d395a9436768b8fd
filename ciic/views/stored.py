"""What a store knows of its photos, though it may be unfinished or from an earlier release."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from captioner.data.contents import Content
from captioner.data.store import FeatureStore, store_pieces


def stored_contents(path: Path) -> dict[str, Content]:
    pieces = list(store_pieces(path))
    return {i: piece.content(i) for piece in pieces for i in piece.ids} | copies_in(pieces)


def copies_in(pieces: Iterable[FeatureStore]) -> dict[str, Content]:
    """Where a store has only the short hash, equal features confirm that two photos are copies."""
    copies, first = {}, dict[int, tuple[FeatureStore, str]]()
    for piece, image_id in ((each, i) for each in pieces for i in each.ids):
        if not (content := piece.content(image_id)).digest and content.check:
            home, other = first.setdefault(content.check, (piece, image_id))
            if other != image_id and _are_alike(home.features(other), piece.features(image_id)):
                copies[image_id] = copies[other] = content._replace(digest=content.check)
    return copies


def _are_alike(a: np.ndarray, b: np.ndarray) -> bool:
    # Other batch mates may round them differently.
    return a.shape == b.shape and np.allclose(a, b, rtol=0.05, atol=0.05)
