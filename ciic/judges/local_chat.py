"""A Hugging Face chat model as a judge. It looks at a photo once for all its questions."""

import functools
import logging
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import torch
from PIL import Image
from scipy.special import expit

from captioner.runtime.devices import choose_device
from captioner.runtime.packed_weights import pack_linears

from ..cleaning.claims.reading import Claim
from ..pretrained.files import IMAGE_TO_TEXT, ModelFiles
from ..pretrained.identity import facts, known_as, stored_identity
from ..pretrained.image_to_text import AUTO_CLASS, ImageToText, dtype_for, shapes_of
from ..views.extraction import batched
from ..views.photos import UnreadablePhoto
from .answer_tokens import Answering, Spellings, Tokens
from .interface import Verdicts
from .looks import Asked, FreshLook, Look, SharedLook, Shown, shared_gap
from .questions import SIDE, ChatJudge, Question, question_for, within_side

logger = logging.getLogger(__name__)

DEFAULT = "HuggingFaceTB/SmolVLM-500M-Instruct"
_DEFAULT_REVISION = "753c1752602b5e739af7a7fa6947a635051897a3"
# Memory is planned for a question's tokens in such steps, and so seldom anew.
_PLANNED_BY = 64
# What rounding may put between a shared answer and a fresh one.
_MOST_GAP = {torch.float32: 0.001, torch.float16: 0.01, torch.bfloat16: 0.08}
_PROBE, _UNSAID = "Is", 1e-9

# A photo, and the questions about it.
Inquiry = tuple[Shown, Sequence[Question]]


class _Sizes(NamedTuple):
    """The most in one pass. Each question has its own copy of its photo's cache."""

    photos: int
    questions: int
    # One more pass takes about as long as this many tokens.
    padding: int


_ON_CPU, _PADDING_ON_GPU = _Sizes(photos=4, questions=32, padding=40), 8192


class LocalJudge(ChatJudge):
    batch_size = 64

    def __init__(self, name: str, device: str) -> None:
        files = ModelFiles(name, IMAGE_TO_TEXT, _DEFAULT_REVISION if name == DEFAULT else None)
        self.files, self.device = files, choose_device(device)
        self.dtype = dtype_for(files.description, self.device)
        known = known_as(files, lambda: stored_identity(files, AUTO_CLASS))
        super().__init__(*known, f"{self.dtype} within {SIDE} pixels, in any case")
        self._spellings: dict[tuple[str, ...], Spellings] = {}

    @functools.cached_property
    def model(self) -> ImageToText:
        if not (model := ImageToText(self.files, str(self.device))).template:
            raise self.files.refusal("it is no chat model", f"A judge is one such as {DEFAULT}.")
        pack_linears(model.network)
        return model

    def ready(self) -> None:
        _ = self._look

    def shrink(self, photo: Image.Image) -> Shown:
        photo = within_side(photo)
        try:
            inputs = dict(self.model.processed([photo], _PROBE))
        except ValueError as error:
            raise UnreadablePhoto(f"The judge cannot take this photo: {error}") from error
        tail, ids = self._probe_tail, inputs["input_ids"][0].tolist()
        if ids[-len(tail) :] != tail:
            raise self.files.refusal(
                "it reads the question before the photo", "Serve it, and give --endpoint."
            )
        return Shown(inputs, len(ids) - len(tail))

    def answers(self, photo: Image.Image, questions: Sequence[Question]) -> list[float]:
        (found,) = self._answered([(self.shrink(photo), questions)])
        return list(map(self._odds, questions, found))

    def judge_all(self, photos: Sequence[Shown], claims: Sequence[Sequence[Claim]]) -> Verdicts:
        def verdict(question: Question, answer: Answering) -> float | UnreadablePhoto:
            try:
                return float(expit(self._odds(question, answer)))
            except UnreadablePhoto as error:
                return error

        questions = [list(map(question_for, each)) for each in claims]
        answers = self._answered(list(zip(photos, questions, strict=True)))
        return [list(map(verdict, *own)) for own in zip(questions, answers, strict=True)]

    def _odds(self, question: Question, answer: Answering) -> float:
        return question.odds(answer.by_word(), self.model.tokenizer.decode([answer.said]), _UNSAID)

    @torch.no_grad()
    def _answered(self, inquiries: Sequence[Inquiry]) -> list[list[Answering]]:
        found = [[Answering(self._spelt(each)) for each in own] for _, own in inquiries]
        tails = [self._tails([each.text for each in own]) for _, own in inquiries]
        alike = defaultdict(list)
        for place, (photo, _) in enumerate(inquiries):
            alike[shapes_of(photo.inputs)].append(place)
        for places in alike.values():
            longest = max(len(tail) for k in places for tail in tails[k])
            sizes = self._sizes(inquiries[places[0]][0], longest)
            for batch in batched(places, sizes.photos):
                look = self._look(self.model.network, [inquiries[k][0] for k in batch])
                asked = [Asked(row, tail) for row, k in enumerate(batch) for tail in tails[k]]
                self._ask(look, asked, [each for k in batch for each in found[k]], sizes)
        return found

    def _sizes(self, photo: Shown, longest: int) -> _Sizes:
        if self.device.type != "cuda":
            return _ON_CPU
        photos = self.model.that_fit(photo.start, photo.inputs)
        tokens = photo.start + _PLANNED_BY * math.ceil(longest / _PLANNED_BY)
        return _Sizes(photos, self.model.that_fit(tokens), _PADDING_ON_GPU)

    def _ask(self, look: Look, asked: list[Asked], answers: list[Answering], sizes: _Sizes) -> None:
        """Most answers are one token, or unlikely from their first, so one round is enough."""
        starts = [(k, Tokens()) for k in range(len(asked))]
        while starts:
            rows = [Asked(asked[k].photo, [*asked[k].tail, *start]) for k, start in starts]
            further: list[tuple[int, Tokens]] = []
            for batch in _of_like_length([len(row.tail) for row in rows], sizes):
                own = [starts[place] for place in batch]
                sought = (answers[k].spellings.following[start] for k, start in own)
                steps = _next_tokens(look, [rows[place] for place in batch], set().union(*sought))
                for (k, start), step in zip(own, steps, strict=True):
                    further += [(k, longer) for longer in answers[k].note(start, *step)]
            starts = further

    @functools.cached_property
    def _look(self) -> type[SharedLook | FreshLook]:
        """The short cut is trusted once it has given what asking afresh gives."""
        model, libraries = self.model, [version(name) for name in ("transformers", "torch")]
        key = f"shared look {self.files.stamp()} {self.device.type} {self.dtype} {libraries}"

        @torch.no_grad()
        def gap(_keys: list[str]) -> list[float]:
            # Small and wide, so that a model with tiles has some to mask.
            photos = [self.shrink(Image.new("RGB", (96, 64), each)) for each in ("red", "white")]
            tails = self._tails(["What color is this?", "Is there a red wall in the image?"])
            return [shared_gap(model.network, photos, list(map(Asked, (1, 0), tails)))]

        # Before the threads of `shrink` need it.
        _ = self._probe_tail
        if facts()([key], gap)[0] <= _MOST_GAP[self.dtype]:
            return SharedLook
        logger.warning(
            "%s: answers otherwise when its questions share one look at the photo. So each is "
            "asked afresh, which is much slower.",
            self.identity,
        )
        return FreshLook

    @functools.cached_property
    def _around(self) -> tuple[str, str, int]:
        """The chat's text before a question and after it, and the tokens that all chats share."""
        content = [{"type": "image"}, {"type": "text", "text": "QUESTION"}]
        before, _, after = self.model.processor.apply_chat_template(
            [{"role": "user", "content": content}], self.model.template, add_generation_prompt=True
        ).rpartition("QUESTION")
        chats = self._encoded([before + word + after for word in (_PROBE, "Does")])
        return before, after, len(os.path.commonprefix(chats))

    @functools.cached_property
    def _probe_tail(self) -> list[int]:
        return self._tails([_PROBE])[0]

    def _tails(self, questions: Sequence[str]) -> list[list[int]]:
        """The tokens of each one's chat, from the question on."""
        before, after, shared = self._around
        return [ids[shared:] for ids in self._encoded([before + q + after for q in questions])]

    def _encoded(self, texts: list[str]) -> Any:
        return self.model.tokenizer(texts, add_special_tokens=False)["input_ids"]

    def _spelt(self, question: Question) -> Spellings:
        if question.words not in self._spellings:
            self._spellings[question.words] = Spellings(self.model.tokenizer, question.words)
        return self._spellings[question.words]


def _next_tokens(
    look: Look, rows: Sequence[Asked], sought: set[int]
) -> Iterator[tuple[dict[int, float], int]]:
    """For each row, the chances of these tokens, and the likeliest of all."""
    chances, tokens = look.logits(rows).float().softmax(dim=1), list(sought)
    for own, best in zip(chances[:, tokens].tolist(), chances.argmax(dim=1).tolist(), strict=True):
        yield dict(zip(tokens, own, strict=True)), best


def _of_like_length(lengths: Sequence[int], sizes: _Sizes) -> Iterator[list[int]]:
    """Batches of their places, the shortest first."""
    batch, tokens = list[int](), 0
    for place in sorted(range(len(lengths)), key=lengths.__getitem__):
        if len(batch) == sizes.questions or len(batch) * lengths[place] - tokens > sizes.padding:
            yield batch
            batch, tokens = [], 0
        batch.append(place)
        tokens += lengths[place]
    yield batch
