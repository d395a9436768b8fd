"""The workload of speed.py, run through the product's own training step and search."""

import dataclasses
import itertools
import string
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captioner.checkpoint import Checkpoint, ViewInfo
from captioner.config import load_config
from captioner.data.batches import Batch, Views
from captioner.data.images import CaptionedImage
from captioner.data.store import Provenance, Regions
from captioner.data.store_writer import StoreWriter
from captioner.data.vocabulary import END, SPECIALS, Vocabulary
from captioner.generation.inference import set_search_precision
from captioner.generation.search import beam_search
from captioner.generation.stored import StoreCaptioner
from captioner.modeling.decoder import Memory
from captioner.modeling.inputs import CaptionBatch, ImageBatch, Tokens, ViewBatch
from captioner.modeling.model import CIIC, Tables
from captioner.runtime.processes import Group
from captioner.training.objectives import CrossEntropy, Objective, SelfCritical
from captioner.training.reward import CiderReward
from captioner.training.trainer import build_stepper
from captioner.training.validation import validate
from ciic.runs.placing import place_model

IMAGES, CAPTIONS, WORDS, STEPS = 10, 5, 9488, 16
VAL_IMAGES = 1000
VIEWS = {"primary": (36, 2048), "iod": (100, 1024)}
# From 7 to 16 words, with a mean of 10.5, as in COCO.
LENGTHS = [
    7,
    7,
    8,
    8,
    8,
    9,
    9,
    9,
    9,
    10,
    10,
    10,
    10,
    10,
    11,
    11,
    11,
    11,
    12,
    12,
    12,
    13,
    14,
    15,
    16,
] * 2

Work = Callable[[], object]


class Workload:
    def __init__(self, preset: str, device: torch.device, settings: list[str]) -> None:
        torch.manual_seed(0)
        self.config = load_config(preset, ["scst.search=beam", *settings])
        self.device, glove = device, self.config.model.words == "glove"
        tables = Tables(None, torch.rand(80, 1024))
        if glove and self.config.dictionaries.word_size is None:
            tables = Tables(
                vectors := torch.randn(WORDS, 300), tables.visual, vectors[len(SPECIALS) :]
            )
        elif glove:
            tables = Tables(torch.randn(WORDS, 300), torch.rand(500, 2048), torch.randn(500, 300))
        # Of letters alone, as real words are. The metrics take longer to split any others.
        spellings = map("".join, itertools.product(string.ascii_lowercase, repeat=3))
        self.vocabulary = Vocabulary(list(spellings)[: WORDS - len(SPECIALS)])
        widths = {name: width for name, (_, width) in VIEWS.items()}
        self.model = CIIC(self.config, WORDS, widths, tables).to(device)
        # No caption ends, so every search runs all its steps.
        self.model.decoder.output.bias.detach()[END] = -50
        views = {name: torch.rand(IMAGES, *shape).half() for name, shape in VIEWS.items()}
        self.images = ImageBatch(
            ViewBatch.of(list(views["primary"])), ViewBatch.of(list(views["iod"]))
        )
        words = [torch.randint(len(SPECIALS), WORDS, [length]).tolist() for length in LENGTHS]
        self.captions = [words[start::IMAGES] for start in range(IMAGES)]

    def xe(self) -> Work:
        captions = [[[*words, END] for words in image] for image in self.captions]
        batch = Batch(list(range(IMAGES)), self.images, CaptionBatch.of(captions))
        return self._step(CrossEntropy(), batch, "xe")

    def scst(self, *, real_lengths: bool = False) -> Work:
        if real_lengths:
            self._end_captions()
        vocabulary = self.vocabulary
        # Each reference holds words of the model's own captions, so that rewards differ.
        found = beam_search(
            self.model.eval(), self.images.to(self.device), CAPTIONS, STEPS, n_best=CAPTIONS
        )
        references = [
            tuple(
                vocabulary.decode(ours.ids[-n - 3 :] + words)
                for n, (ours, words) in enumerate(zip(*pair, strict=True))
            )
            for pair in zip(found, self.captions, strict=True)
        ]
        references += [
            tuple(map(vocabulary.decode, np.random.randint(4, WORDS, (5, 10)))) for _ in range(1000)
        ]
        images = [CaptionedImage(str(n), "", "train", r, r) for n, r in enumerate(references)]
        settings = dataclasses.replace(self.config.scst, candidates=CAPTIONS)
        objective = SelfCritical(settings, STEPS, CiderReward(images, vocabulary))
        return self._step(objective, Batch(list(range(IMAGES)), self.images), "scst")

    def search(self, *, int8: bool = False, real_lengths: bool = False) -> Work:
        place_model(self.model, self.device, int8=int8)
        set_search_precision(self.model, self.config.precision)
        if real_lengths:
            self._end_captions()
        return lambda: beam_search(self.model, self.images.to(self.device), 3, STEPS)

    def validation(self) -> Work:
        """Captions, scores, the loss and the dictionaries' effects, from stores in a warm cache."""
        random, scratch = np.random.default_rng(0), tempfile.TemporaryDirectory()
        words = random.integers(len(SPECIALS), WORDS, (VAL_IMAGES, CAPTIONS, 11)).tolist()
        references = [tuple(map(self.vocabulary.decode, image)) for image in words]
        images = [CaptionedImage(str(n), "", "val", r, r) for n, r in enumerate(references)]
        for name, shape in VIEWS.items():
            path = Path(scratch.name, f"{name}.h5")
            writer = StoreWriter(path, Provenance(name, "noise"))
            regions = Regions(random.random(shape, np.float32), np.zeros((shape[0], 4)), (640, 480))
            writer.add_all({image.id: regions for image in images})
            writer.finish()
            setattr(self.config.data, name, str(path))
        infos = {name: ViewInfo(width, name, "noise") for name, (_, width) in VIEWS.items()}
        checkpoint = Checkpoint(self.config, self.vocabulary, infos, self.model)
        member = StoreCaptioner(checkpoint, Views(self.config))
        # It holds on to the folder, which goes with it.
        return lambda: (scratch, validate(member, images, Group(self.device)))

    def _end_captions(self) -> None:
        """Make each image's captions end at a length of its own, from LENGTHS."""
        lengths, decoder = torch.tensor(LENGTHS[1:25:5] + LENGTHS[3:25:5]), self.model.decoder

        def end(_: object, inputs: tuple[Tokens, Memory, Any], logits: Tensor) -> None:
            if not torch.is_grad_enabled():
                tokens = inputs[0]
                # Images leave in this order, so those still there are the last.
                limits = lengths.sort().values[-tokens.by_image.groups :].to(logits.device)
                due = tokens.positions >= limits.repeat_interleave(tokens.by_image.longest)
                logits[:, END] += 100 * due

        decoder.register_forward_hook(end)

    def _step(self, objective: Objective, batch: Batch, stage: str) -> Work:
        stepper = build_stepper(self.model.train(), self.config, stage, Group(self.device))
        # As the loader leaves it.
        batch = batch.padded() if stepper.pads else batch
        batch = batch.pin_memory() if self.device.type == "cuda" else batch
        return lambda: stepper(objective, [batch.to(self.device)], [1.0], 1e-6)
