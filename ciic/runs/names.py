"""The stage of `decode.names`: embedding the nouns, and counting them in the training photos."""

import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from captioner.config import Config
from captioner.data.images import CaptionedImage
from captioner.data.store import FeatureStore
from captioner.errors import InputError
from captioner.runtime.devices import has_bfloat16
from captioner.storage.cache import cache_folder
from captioner.storage.tensor_files import write_tensors

from ..grounded.naming.lists import Wording, read_entries
from ..grounded.naming.names import Names
from ..pretrained.files import ModelFiles, Purpose
from ..pretrained.loading import load_config, load_model, load_part
from ..storage.memo import Memo
from ..views.encoders.encoder import EncoderRecord
from ..views.encoders.sources import LOCAL_COPY
from ..views.extraction import batched
from ..views.primary import PrimaryView
from .folder import STARTER, RunFolder
from .loading import NAMES_FORMAT
from .portable import read_portable

# A prompt with {} is filled with each of these, to find what it adds to a photo of anything.
_ANYTHING = ("dog", "bird", "flower", "car", "bottle", "chair")


class NamesStage:
    """Made before training, so that a bad list or encoder is refused at once."""

    def __init__(self, config: Config, primary: PrimaryView) -> None:
        self.entries: list[Wording] = []
        if config.decode.nouns and not config.decode.names:
            raise InputError("decode.nouns adds to the nouns of decode.names. Set that to true.")
        if not config.decode.names:
            return
        starter = read_portable(STARTER, "primary", "names")
        self.record = EncoderRecord(**starter["primary"]["encoder"])
        encoder = primary.encoder
        if not (
            encoder and encoder.fingerprint == self.record.fingerprint and primary.config.whole
        ):
            raise InputError(
                f"decode.names needs the `siglip` preset's own encoder, {self.record.name}, with "
                f"primary.whole=true. This run has {primary.provenance.description}."
            )
        self.entries = read_entries(Path(config.decode.nouns) if config.decode.nouns else None)
        vectors: dict[str, Tensor] = {}
        if "names" in starter:
            shipped = Names.from_payload(starter["names"])
            vectors = dict(zip((e.prompt for e in shipped.entries), shipped.vectors, strict=True))
        new = [entry.prompt for entry in self.entries if entry.prompt not in vectors]
        vectors |= zip(new, self._embedded(new), strict=True)
        self.vectors = torch.stack([vectors[entry.prompt] for entry in self.entries]).half().float()

    def write(self, run: RunFolder, train: Sequence[CaptionedImage], earlier: Names | None) -> None:
        """A model that is fine-tuned still knows what its `earlier` training showed."""
        if not self.entries:
            run.names.unlink(missing_ok=True)
            return
        nouns = sum(entry.kind == "noun" for entry in self.entries)
        names = Names(self.entries, self.vectors, torch.zeros(nouns))
        store, counts = FeatureStore(run.store("primary")), names.counts.clone()
        for batch in batched(tqdm(train, "counting nouns", unit="photo", delay=5), 500):
            wholes = torch.from_numpy(np.stack([store.features(image.id)[-1] for image in batch]))
            counts += names.chances(names.cosines(wholes)).sum(dim=0)
        if earlier:
            for name in names.numbers.keys() & earlier.numbers.keys():
                counts[names.numbers[name]] += earlier.counts[earlier.numbers[name]]
        write_tensors(run.names, *NAMES_FORMAT, replace(names, counts=counts).payload())

    def _embedded(self, prompts: Sequence[str]) -> list[Tensor]:
        plain = [f"a photo of a {thing}." for thing in _ANYTHING]
        filled = {p: list(map(p.format, _ANYTHING)) for p in prompts if "{}" in p}
        texts = [text for p in prompts for text in filled.get(p, [p])]
        if filled:
            texts += plain
        found: dict[str, Tensor] = {}
        for batch in batched(tqdm(texts, "embedding nouns", unit="text", delay=5), 16):
            memo = Memo(cache_folder("nouns") / f"{self.record.fingerprint}.sqlite")
            found |= zip(batch, torch.tensor(memo(batch, self._encode)), strict=True)

        def mean(texts: Sequence[str]) -> Tensor:
            return torch.stack([found[text] for text in texts]).mean(dim=0)

        return [mean(filled[p]) - mean(plain) if p in filled else found[p] for p in prompts]

    @torch.no_grad()
    def _encode(self, texts: list[str]) -> list[list[float]]:
        tokenizer, model = self._text_tower
        # SigLIP was trained on padded text, and reads its last position.
        most = model.config.max_position_embeddings
        ids = tokenizer(
            texts, padding="max_length", truncation=True, max_length=most, return_tensors="pt"
        )
        with torch.autocast("cpu", torch.bfloat16, has_bfloat16(torch.device("cpu"))):
            found = F.normalize(model(input_ids=ids["input_ids"]).pooler_output.float())
        rounded: list[list[float]] = found.double().round(decimals=6).tolist()
        return rounded

    @functools.cached_property
    def _text_tower(self) -> tuple[Any, Any]:
        purpose = Purpose("a text encoder", self.record.name, f"Then set {LOCAL_COPY}=FOLDER.")
        files = ModelFiles(
            os.environ.get(LOCAL_COPY) or self.record.name, purpose, self.record.revision
        )
        if files.kind != "siglip":
            raise files.refusal(f"new nouns need all of {self.record.name}, with its text tower")
        text = load_config(files).text_config
        return load_part(files, "AutoTokenizer"), load_model(files, "SiglipTextModel", text)
