"""The settings that follow the captions: how they are split, and how long they may be."""

import dataclasses
import logging
import math
from collections.abc import Sequence

import numpy as np

from ..config import LONGEST, Config
from ..data.images import CaptionedImage, split_again

logger = logging.getLogger(__name__)

# The search may go this far past the training captions' limit, as the paper's 20 is past its 16.
_SEARCH_MARGIN = 4


def with_text_of(config: Config, theirs: Config) -> Config:
    """What `config` leaves to the data, as a trained model has it."""
    data, decode = config.data, config.decode
    splitting = theirs.data.splitting if data.splitting == "auto" else data.splitting
    limit = decode.max_words
    if data.max_words in (None, theirs.data.max_words):
        limit = limit or theirs.decode.max_words
    return _with(config, splitting, data.max_words or theirs.data.max_words, limit)


def with_text_for(config: Config, train: Sequence[CaptionedImage]) -> Config:
    """What `config` leaves to the data, by these training captions."""
    splitting, most = config.data.splitting, config.data.max_words
    if splitting == "auto":
        splitting = "paper" if any(image.splitting == "own" for image in train) else "typed"
    if most is None:
        tokenized = (text for image in split_again(train, splitting) for text in image.tokenized)
        lengths = np.array([len(text.split()) for text in tokenized])
        # All of them, but for a few that are far longer than the rest.
        usual = math.ceil(1.25 * np.quantile(lengths, 0.995, method="higher"))
        most = min(int(lengths.max()), usual, LONGEST - _SEARCH_MARGIN)
    if config.decode.max_words and config.decode.max_words < most:
        logger.warning(
            "Training captions have up to %d words, and decode.max_words ends the search at %d, so "
            "captions will be cut short. Raise it, or set it to null.",
            *(most, config.decode.max_words),
        )
    return _with(config, splitting, most, config.decode.max_words)


def _with(config: Config, splitting: str, most: int | None, search_limit: int | None) -> Config:
    data = dataclasses.replace(config.data, splitting=splitting, max_words=most)  # type: ignore[arg-type]
    limit = search_limit or min(data.word_limit() + _SEARCH_MARGIN, LONGEST)
    decode = dataclasses.replace(config.decode, max_words=limit)
    return dataclasses.replace(config, data=data, decode=decode)
