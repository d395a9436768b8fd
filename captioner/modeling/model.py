"""The whole captioner."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..config import Config
from .cache import Cache
from .decoder import ITDDecoder, Memory
from .encoder import UFTEncoder
from .inputs import ImageBatch, Tokens
from .intervention import ConfounderDictionary, LearnedDictionary


@dataclass(frozen=True)
class Tables:
    """The word vectors and confounder dictionaries. Each is None if the config needs none."""

    # GloVe vectors in vocabulary order, [V, d_e].
    word_vectors: Tensor | None = None
    # V_r [classes, d_v] and W_e [entries, d_e], the sources of D1 and D2.
    visual: Tensor | None = None
    linguistic: Tensor | None = None
    # The class of each row of `visual`, where they have one.
    visual_names: tuple[str, ...] = ()

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor]) -> "Tables":
        vectors = weights.get("decoder.embedding.vectors")
        visual, linguistic = (weights.get(f"decoder.dictionaries.{k}.entries") for k in (0, 1))
        return cls(vectors, visual, None if vectors is None else linguistic)


class CIIC(nn.Module):
    """`widths` gives the feature width of each view, "primary" and "iod"."""

    def __init__(self, config: Config, words: int, widths: dict[str, int], tables: Tables) -> None:
        super().__init__()
        model = config.model
        if (model.words == "glove") != (tables.word_vectors is not None):
            raise ValueError("Word vectors are needed for GloVe words, and only for those.")
        self.encoder = UFTEncoder(model, widths["primary"], widths["iod"] if model.uft else None)
        dictionaries = _dictionaries(config, words, tables)
        self.decoder = ITDDecoder(model, words, tables.word_vectors, dictionaries)
        # Of the decoder in search, if not the weights' own.
        self.search_dtype: torch.dtype | None = None

    @property
    def device(self) -> torch.device:
        return self.decoder.output.weight.device

    def encode(self, images: ImageBatch) -> Memory:
        return self.decoder.remember(self.encoder(images), images.primary.packing)

    def new_cache(self) -> Cache:
        return Cache(len(self.decoder.layers))

    def forward(self, images: ImageBatch, tokens: Tokens) -> Tensor:
        """Teacher-forced logits [t, V]. Each image is encoded once, whatever its captions."""
        logits: Tensor = self.decoder(tokens, self.encode(images))
        return logits


def _dictionaries(config: Config, words: int, tables: Tables) -> list[nn.Module]:
    model, settings = config.model, config.dictionaries
    if model.intervention == "none":
        return []

    def projected(entries: Tensor | None) -> nn.Module:
        if entries is None:
            raise ValueError("The intervention needs both confounder dictionaries.")
        own_values = model.intervention == "final"
        return ConfounderDictionary(
            entries, model.width, trainable=settings.trainable, own_values=own_values
        )

    if model.words == "glove":
        return [projected(tables.visual), projected(tables.linguistic)]
    dictionaries = [projected(tables.visual)]
    learned = LearnedDictionary(settings.word_size or words, model.width)
    return [*dictionaries, learned.requires_grad_(not settings.random)]
