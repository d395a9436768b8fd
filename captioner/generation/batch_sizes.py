"""How many images fit a GPU at once. There, a thousand take hardly longer than fifty."""

from collections.abc import Sequence

import torch

from ..checkpoint import Checkpoint
from ..runtime.devices import free_bytes
from .inference import Search

# With more, the GPU would only wait longer for the first batch to be read.
_MOST_IMAGES = 512
# The rest is for a plug-in that needs more than our layers, and for a study's other processes.
_SHARE_OF_FREE_MEMORY = 1 / 3
_FLOAT_BYTES = 4
# By view: an image's regions, and their width.
Shapes = dict[str, tuple[int, int]]


def images_that_fit(device: torch.device, image_bytes: int) -> int:
    """A power of two, so that the batches, and with them the rounding, seldom differ by run."""
    fitting = int(_SHARE_OF_FREE_MEMORY * free_bytes(device) / image_bytes)
    return min(_MOST_IMAGES, 1 << (max(fitting, 1).bit_length() - 1))


def searches_that_fit(search: Search, views: Sequence[Shapes]) -> int:
    """Of images, with the largest `views` of each of its models."""
    at_once = max([search.captions_an_image, *(each.samples for each in search.rankers.values())])
    tokens, models = at_once * search.own.word_limit(), search.task.checkpoints
    needed = sum(bytes_of_an_image(*m, tokens, at_once) for m in zip(models, views, strict=True))
    return min(images_that_fit(search.models[0].device, needed), search.most_images)


def bytes_of_an_image(checkpoint: Checkpoint, views: Shapes, tokens: int, at_once: int) -> int:
    """An upper estimate without gradients, in float32, for the image with the most regions.

    A search decodes `tokens` for each image, a beam at once. A loss takes them all at once.
    """
    model, words = checkpoint.config.model, len(checkpoint.vocabulary)
    regions = {name: count for name, (count, _) in views.items()}
    features = sum(count * width for count, width in views.values())
    most = max(regions.values())
    # What one layer holds for a region or a token, and then its attention's weights.
    in_a_layer = (most + at_once) * (8 * model.width + model.ffn_width)
    in_a_layer += model.heads * (regions["primary"] * most + at_once * max(tokens, most))
    # Every layer's keys and values, and a copy while finished images leave the batch.
    kept = (regions["primary"] + tokens) * 4 * model.decoder_layers * model.width
    # The logits and D2's weights, each with their softmax and a few copies.
    scores = at_once * 6 * max(words, checkpoint.config.dictionaries.word_size or 0)
    return _FLOAT_BYTES * (2 * features + in_a_layer + kept + scores)
