"""The regions and dictionary entries that each word of a caption attended to."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captioner.checkpoint import Checkpoint
from captioner.data.vocabulary import Vocabulary
from captioner.generation.stored import StoreCaptioner

from ..diagnostics.traces import Trace, trace
from ..views.extraction import batched

_REGIONS, _ENTRIES = 8, 3
# An entry's number and its weight in percent.
Weights = list[list[int]]


@dataclass
class Explanations:
    # By image id: the number of its layout, and [probability, regions, D1, D2] for each word.
    images: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Each distinct list of XYXY boxes in thousandths, since a grid is the same in every photo.
    layouts: list[list[list[int]]] = field(default_factory=list)
    # For D1 and D2, the names of the entries used.
    names: list[dict[int, str]] = field(default_factory=list)


def explain(member: StoreCaptioner, captions: Mapping[str, str]) -> Explanations:
    checkpoint, views = member
    result = Explanations()
    layouts: dict[bytes, int] = {}
    users: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)
    for ids in batched(captions, checkpoint.config.decode.fixed_batch_size()):
        coded = [checkpoint.vocabulary.encode_caption(captions[image_id]) for image_id in ids]
        for image_id, found in zip(
            ids, trace(checkpoint.model, views.batch(ids), coded), strict=True
        ):
            found = _by_word(found, checkpoint.vocabulary, captions[image_id])
            boxes = np.rint(1000 * views.stores["primary"].places(image_id)).astype(int)
            if (layout := layouts.setdefault(boxes.tobytes(), len(layouts))) == len(result.layouts):
                result.layouts.append(boxes.tolist())
            entries = [_heaviest(weights, _ENTRIES) for weights in found.dictionaries]
            percents = (100 * found.probabilities).round().int().tolist()
            words = list(zip(percents, _heaviest(found.regions, _REGIONS), *entries, strict=True))
            result.images[image_id] = {"layout": layout, "words": words}
            for number, by_word in enumerate(entries):
                for word, drawn in zip(captions[image_id].split(), by_word, strict=True):
                    for entry, weight in drawn:
                        users[number, entry][word] += weight
    result.names = [{} for _ in getattr(checkpoint.model.decoder, "dictionaries", ())]
    for (number, entry), counts in users.items():
        result.names[number][entry] = _name(checkpoint, number, entry, counts)
    return result


def _by_word(found: Trace, vocabulary: Vocabulary, caption: str) -> Trace:
    """A word with marks is several tokens. It has their joint chance, and the first's attention."""
    counts = [len(vocabulary.split(word)) for word in caption.split()]
    firsts = np.cumsum([0, *counts])[:-1]
    chances = torch.tensor([each.prod() for each in found.probabilities.split(counts)])
    return Trace(chances, found.regions[firsts], [each[firsts] for each in found.dictionaries])


def _heaviest(weights: Tensor, count: int) -> list[Weights]:
    values, indices = weights.topk(min(count, weights.shape[1]))
    pairs: list[Weights] = np.stack([indices, (100 * values).round().long()], axis=2).tolist()
    return pairs


def _name(checkpoint: Checkpoint, dictionary: int, entry: int, users: Counter[str]) -> str:
    """An entry's label. A cluster or learned entry is labelled by the words that use it most."""
    config = checkpoint.config
    if dictionary == 0 and checkpoint.visual_names:
        return checkpoint.visual_names[entry]
    own_vectors = config.model.words == "glove" and not config.dictionaries.random
    if dictionary == 1 and own_vectors and not config.dictionaries.word_size:
        return checkpoint.vocabulary.words[entry]
    return f"#{entry} (used by {', '.join(word for word, _ in users.most_common(2))})"
