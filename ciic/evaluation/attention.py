"""Each word's probability and attention, as arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import h5py
import numpy as np
from tqdm import tqdm

from captioner.checkpoint import Checkpoint
from captioner.data.store import Regions
from captioner.data.store_writer import Sink
from captioner.data.words import GLUE
from captioner.generation.stored import StoreCaptioner
from captioner.modeling.inputs import ImageBatch
from captioner.modeling.intervention import DICTIONARY_NAMES
from captioner.storage.writing import Target, atomic_write

from ..diagnostics.traces import trace
from ..views.extraction import batched

# docs/explaining.md lists its keys.
Attention = dict[str, Any]


def attention_of(
    checkpoint: Checkpoint, images: ImageBatch, captions: Sequence[str], regions: Sequence[Regions]
) -> list[Attention]:
    """With a caption and the primary view's regions for each image."""
    coded = [checkpoint.vocabulary.encode_caption(caption) for caption in captions]
    found = []
    for caption, own, traced in zip(
        captions, regions, trace(checkpoint.model, images, coded), strict=True
    ):
        weights = {"probabilities": traced.probabilities, "regions": traced.regions}
        weights |= zip(DICTIONARY_NAMES, traced.dictionaries, strict=False)
        arrays = {name: each.float().numpy() for name, each in weights.items()}
        words = [token.strip(GLUE) for token in checkpoint.vocabulary.split(caption)]
        boxes = np.asarray(own.boxes, np.float32)
        found.append({"words": words, "boxes": boxes, "size": np.array(own.size), **arrays})
    return found


def entry_names(checkpoint: Checkpoint) -> dict[str, list[str]]:
    """Of those dictionaries whose entries have names."""
    names, config = {"D1_names": list(checkpoint.visual_names)}, checkpoint.config
    is_whole = config.dictionaries.linguistic == "words" and not config.dictionaries.word_size
    has_vectors = config.model.words == "glove" and not config.dictionaries.random
    if config.model.intervention != "none" and is_whole and has_vectors:
        names["D2_names"] = list(checkpoint.vocabulary.words)
    return {key: each for key, each in names.items() if each}


def write_attention(out: Target, member: StoreCaptioner, captions: Mapping[str, str]) -> None:
    """An HDF5 file with a group for each image, under `images`."""
    checkpoint, views = member
    batches = batched(
        tqdm(captions, "attention", delay=5), checkpoint.config.decode.fixed_batch_size()
    )
    with atomic_write(out) as partial, Sink(partial, "w+") as sink, h5py.File(sink, "w") as file:
        file.update(entry_names(checkpoint), ids=list(captions))
        for ids in batches:
            regions = [views.stores["primary"].regions(image_id) for image_id in ids]
            said = [captions[image_id] for image_id in ids]
            found = attention_of(checkpoint, views.batch(ids), said, regions)
            for image_id, arrays in zip(ids, found, strict=True):
                file.create_group(f"images/{image_id}").update(arrays)
