"""GloVe vectors from their text format."""

import itertools
import json
import logging
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..modeling.tokens import PAD
from ..storage.reading import first_bytes
from .vocabulary import Vocabulary

logger = logging.getLogger(__name__)


def read_word_vectors(path: Path, vocabulary: Vocabulary, seed: int) -> NDArray[np.float32]:
    """A vector for each token, [V, d_e]. Those the file lacks get noise of the same scale."""
    found = _vectors_of(path, vocabulary)
    if not found:
        raise InputError(f"{path}: has no vector for any vocabulary word. Check that it is GloVe.")
    total = len(vocabulary.words)
    logger.info(
        "%s covers %d of %d words (%.1f%%).", path, len(found), total, 100 * len(found) / total
    )
    known = np.stack(list(found.values()))
    # Noise and not zeros: the vectors are frozen, and equal ones would make words the same.
    noise = np.random.default_rng(seed).normal(0, known.std(), (len(vocabulary), known.shape[1]))
    vectors = noise.astype(np.float32)
    vectors[list(found)] = known
    vectors[PAD] = 0
    return vectors


def _vectors_of(path: Path, vocabulary: Vocabulary) -> dict[int, NDArray[np.float32]]:
    found: dict[int, NDArray[np.float32]] = {}
    # Published files hold a few tokens that are not UTF-8; no caption uses them.
    with path.open(encoding=json.detect_encoding(first_bytes(path, 4)), errors="replace") as file:
        lines = ((n, line.strip(" \t\r\n").replace("\t", " ")) for n, line in enumerate(file, 1))
        lines = (pair for pair in lines if pair[1])
        head = list(itertools.islice(lines, 100))
        if head and len(first := head[0][1].split()) == 2 and all(map(str.isdigit, first)):
            head = head[1:]  # word2vec's "count width" header
        # The commonest count, since a token may hold spaces and a line may be damaged.
        counts = [line.count(" ") for _, line in head]
        width = max(counts, key=counts.count, default=0)
        for number, line in itertools.chain(head, lines):
            word, _, rest = line.partition(" ")
            ids = [index for index in vocabulary.ids_of_plain.get(word, ()) if index not in found]
            if not ids:
                continue
            values = rest.split()
            if len(values) > width and not _is_number(values[0]):
                continue  # a longer token that starts with this word
            if not width or len(values) != width or not all(map(_is_number, values)):
                raise InputError(
                    f"{path}, line {number}: expected {word!r} and then {width or 'its'} numbers. "
                    "The file is damaged, or is not GloVe's text format."
                )
            found |= dict.fromkeys(ids, np.array(values, dtype=np.float32))
    return found


def _is_number(text: str) -> bool:
    try:
        return abs(float(text)) < 1e30
    except ValueError:
        return False
