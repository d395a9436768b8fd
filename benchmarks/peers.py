"""What speed.py compares us with. Each function returns the work to time."""

import functools
import tempfile
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from workload import CAPTIONS, IMAGES, LENGTHS, STEPS, VIEWS, WORDS, Work

from captioner.runtime.packed_weights import CAN_PACK, pack

WIDTH, HEADS, LAYERS, FFN = 512, 8, 6, 2048
REGIONS, FEATURES = VIEWS["primary"]
CEILING_SIDE = 2048


def matrix_products(device: torch.device) -> list[Work]:
    """By torch's default library, and on a CPU by oneDNN too."""
    square = torch.randn(CEILING_SIDE, CEILING_SIDE, device=device)
    works: list[Work] = [functools.partial(torch.mm, square, square, out=torch.empty_like(square))]
    if device.type == "cpu" and CAN_PACK:
        works.append(functools.partial(pack(square, None, torch.float32), square))
    return works


class Textbook(nn.Module):
    """torch's own Transformer: one view, padding, no cache, an image encoded once a caption."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.regions, self.words = nn.Linear(FEATURES, WIDTH), nn.Embedding(WORDS, WIDTH)
        self.transformer = nn.Transformer(WIDTH, HEADS, LAYERS, LAYERS, FFN, batch_first=True)
        self.output = nn.Linear(WIDTH, WORDS)
        self.device, self.features = device, torch.rand(IMAGES, REGIONS, FEATURES, device=device)
        self.optimizer = torch.optim.Adam(self.to(device).parameters(), 1e-6)

    def encode(self, copies: int) -> Tensor:
        memory: Tensor = self.transformer.encoder(
            self.regions(self.features.repeat_interleave(copies, 0))
        )
        return memory

    def decode(self, memory: Tensor, ids: Tensor) -> Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1], self.device)
        states: Tensor = self.transformer.decoder(self.words(ids), memory, mask)
        return states

    @torch.no_grad()
    def search(self, beam: int) -> Tensor:
        memory = self.eval().encode(beam)
        ids = torch.ones(IMAGES * beam, 1, dtype=torch.long, device=self.device)
        scores = torch.full((IMAGES, beam, 1), -1e9, device=self.device)
        scores[:, 0] = 0
        for _ in range(STEPS):
            words = self.output(self.decode(memory, ids)[:, -1]).log_softmax(dim=1)
            top, best = (scores + words.view(IMAGES, beam, -1)).flatten(1).topk(beam)
            rows = best // WORDS + beam * torch.arange(IMAGES, device=self.device)[:, None]
            ids, scores = (
                torch.cat([ids[rows.flatten()], best.view(-1, 1) % WORDS], 1),
                top[..., None],
            )
        return ids

    def learn(self, ids: Tensor) -> None:
        logits = self.output(self.decode(self.train().encode(CAPTIONS), ids[:, :-1]))
        torch.autograd.backward(F.cross_entropy(logits.mT, ids[:, 1:], ignore_index=0))
        self.optimizer.step()
        self.optimizer.zero_grad()


def textbook(device: torch.device, task: str) -> Work:
    model = Textbook(device)
    if task == "search":
        return lambda: model.search(3)
    if task == "scst":
        # Without a reward: it only weighs the same losses.
        return lambda: model.learn(model.search(CAPTIONS))
    ids = torch.randint(1, WORDS, (len(LENGTHS), STEPS + 2))
    ids *= torch.arange(STEPS + 2) < torch.tensor(LENGTHS)[:, None] + 2
    return lambda: model.learn(ids.to(device))


def _bart() -> Any:
    """A plain transformer of our size. It reads 36 tokens, so it is spared both views' inputs."""
    import transformers

    sizes = {"layers": LAYERS, "attention_heads": HEADS, "ffn_dim": FFN}
    sides: dict[str, Any] = {
        f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()
    }
    config = transformers.BartConfig(
        vocab_size=WORDS, d_model=WIDTH, activation_function="relu", **sides
    )
    return transformers.BartForConditionalGeneration(config).eval()


def transformers_search(device: torch.device) -> Work:
    model, ids = _bart().to(device), torch.randint(4, WORDS, (IMAGES, REGIONS), device=device)
    return lambda: model.generate(ids, num_beams=3, min_new_tokens=STEPS, max_new_tokens=STEPS)


def ctranslate2_search(device: torch.device, precision: str) -> Work:
    import ctranslate2
    from ctranslate2.converters.transformers import BartLoader

    model, names = _bart(), ["<s>", "<pad>", "</s>", "<unk>", *map(str, range(4, WORDS))]
    model.config.normalize_before = False
    spec = BartLoader().get_model_spec(model)
    spec.register_source_vocabulary(names)
    spec.register_target_vocabulary(names)
    spec.validate()
    spec.optimize(quantization=precision)
    with tempfile.TemporaryDirectory() as folder:
        spec.save(folder)
        translator = ctranslate2.Translator(
            folder, device.type, intra_threads=torch.get_num_threads()
        )
    sources = np.random.randint(4, WORDS, (IMAGES, REGIONS)).astype(str).tolist()
    lengths = {"min_decoding_length": STEPS, "max_decoding_length": STEPS}
    return lambda: translator.translate_batch(sources, beam_size=3, **lengths)


def reward(ours: bool) -> Work:
    """CIDEr-D of a step's 50 candidates. Both sides have their frequencies ready."""
    from captioner.data.images import CaptionedImage
    from captioner.data.vocabulary import END, Vocabulary
    from captioner.training.reward import CiderReward

    random, odds = np.random.default_rng(0), 1 / np.arange(1, WORDS - 3)
    vocabulary = Vocabulary([f"w{k}" for k in range(len(odds))])
    drawn = 4 + random.choice(len(odds), (5000, CAPTIONS, 11), p=odds / odds.sum())
    references = [tuple(map(vocabulary.decode, image)) for image in drawn]
    images = [image for image in range(0, 5000, 5000 // IMAGES) for _ in range(CAPTIONS)]
    # Half of one reference and half of another, since real candidates match in part.
    candidates = [
        [*drawn[i, k % CAPTIONS, :6].tolist(), *drawn[i, 0, 6:].tolist()]
        for k, i in enumerate(images)
    ]
    if ours:
        score = CiderReward([CaptionedImage("", "", "", r, r) for r in references], vocabulary)
        return lambda: score(images, [[*words, END] for words in candidates])
    from pycocoevalcap.cider.cider_scorer import CiderScorer

    corpus = CiderScorer()
    for group in references:
        corpus += ("", [f"{text} <end>" for text in group])
    corpus.compute_doc_freq()

    def work() -> object:
        scorer = CiderScorer()
        for image, words in zip(images, candidates, strict=True):
            scorer += (
                f"{vocabulary.decode(words)} <end>",
                [f"{r} <end>" for r in references[image]],
            )
        scorer.document_frequency = corpus.document_frequency
        return scorer.compute_cider()

    return work
