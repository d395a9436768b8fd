"""A Hugging Face chat model as a judge. It looks at a photo once for all its questions."""

import copy
import functools
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from captioner.runtime.packed_weights import pack_linears

from ..pretrained.files import IMAGE_TO_TEXT, ModelFiles
from ..pretrained.frozen import FrozenModel
from ..pretrained.image_to_text import ImageToText
from .questions import ChatJudge, Question

DEFAULT = "HuggingFaceTB/SmolVLM-500M-Instruct"
_DEFAULT_REVISION = "753c1752602b5e739af7a7fa6947a635051897a3"
# Each question of a batch has its own copy of the photo's cache.
_MOST_AT_ONCE = 32
# A start of an answer that is less likely than this is not followed to its end.
_WORTH_FOLLOWING = 0.002
_UNSAID = 1e-9

Tokens = tuple[int, ...]
# The ways to write the answers, each with its word.
Forms = dict[Tokens, str]


class LocalJudge(ChatJudge):
    def __init__(self, name: str, device: str) -> None:
        files = ModelFiles(name, IMAGE_TO_TEXT, _DEFAULT_REVISION if name == DEFAULT else None)
        frozen = FrozenModel(files, "AutoModelForImageTextToText", device)
        super().__init__(frozen.identity, frozen.weights, str(frozen.dtype))
        self.files, self.device = files, device

    @functools.cached_property
    def model(self) -> ImageToText:
        if not (model := ImageToText(self.files, self.device)).template:
            raise self.files.refusal("it is no chat model", f"A judge is one such as {DEFAULT}.")
        return model

    @functools.cached_property
    def _network(self) -> Any:
        pack_linears(network := self.model.network)
        return network

    @torch.no_grad()
    def answers(self, photo: Image.Image, questions: Sequence[Question]) -> list[float]:
        # Whatever comes before the question is the same for all of them.
        probe = self._ids("Is")
        shared = len(os.path.commonprefix([probe, self._ids("Does")]))
        inputs, rest = self.model.inputs([photo], "Is"), len(probe) - shared
        ids = inputs["input_ids"]
        if ids[0, -rest:].tolist() != probe[shared:]:
            raise self.model.files.refusal(
                "it reads the question before the photo", "Serve it, and give --endpoint."
            )
        start = {k: v[:, :-rest] if v.shape == ids.shape else v for k, v in inputs.items()}
        seen = self._network(**start, use_cache=True, logits_to_keep=1).past_key_values
        tails = [self._ids(each.text)[shared:] for each in questions]
        forms = [self._forms(each.words) for each in questions]
        return [
            question.odds(_whole(own, chances), self.model.tokenizer.decode([said]), _UNSAID)
            for question, own, (chances, said) in zip(
                questions, forms, self._chances(seen, tails, forms), strict=True
            )
        ]

    def _chances(
        self, seen: Any, tails: Sequence[list[int]], forms: Sequence[Forms]
    ) -> list[tuple[dict[Tokens, float], int]]:
        """For each question, the chance of each likely start of an answer, and the likeliest token.

        Most answers are one token, or unlikely from their first, so that one round is enough.
        """
        chances, said = [{Tokens(): 1.0} for _ in tails], [0] * len(tails)
        starts = [(row, Tokens()) for row in range(len(tails))]
        while starts:
            asked, further = [[*tails[row], *start] for row, start in starts], []
            for batch in _of_like_length(asked):
                following = self._next(seen, [asked[k] for k in batch]).softmax(1)
                for (row, start), step in zip((starts[k] for k in batch), following, strict=True):
                    said[row] = said[row] if start else int(step.argmax())
                    depth = len(start) + 1
                    rest = [f for f in forms[row] if f[: depth - 1] == start and len(f) >= depth]
                    for longer in sorted({form[:depth] for form in rest}):
                        chances[row][longer] = chances[row][start] * float(step[longer[-1]])
                        goes_on = any(len(f) > depth and f[:depth] == longer for f in rest)
                        if goes_on and chances[row][longer] > _WORTH_FOLLOWING:
                            further.append((row, longer))
            starts = further
        return list(zip(chances, said, strict=True))

    def _next(self, seen: Any, tails: Sequence[list[int]]) -> Tensor:
        """The logits after each. Padding comes later still, so it needs no mask."""
        device, shortest, longest = self.model.device, len(tails[0]), len(tails[-1])
        cache = copy.deepcopy(seen)
        cache.reorder_cache(torch.zeros(len(tails), dtype=torch.long, device=device))
        ids = torch.tensor([each + each[-1:] * (longest - len(each)) for each in tails])
        logits: Tensor = self._network(
            input_ids=ids.to(device), past_key_values=cache, logits_to_keep=longest - shortest + 1
        ).logits
        return logits[range(len(tails)), [len(each) - shortest for each in tails]].float().cpu()

    def _ids(self, question: str) -> list[int]:
        content = [{"type": "image"}, {"type": "text", "text": question}]
        text = self.model.processor.apply_chat_template(
            [{"role": "user", "content": content}], self.model.template, add_generation_prompt=True
        )
        return list(self.model.tokenizer.encode(text, add_special_tokens=False))

    def _forms(self, words: tuple[str, ...]) -> Forms:
        """Each word, however an answer may begin with it."""
        return {
            tuple(self.model.tokenizer.encode(gap + form, add_special_tokens=False)): word
            for word in words
            for form in (word, word.capitalize())
            for gap in ("", " ")
        }


def _whole(forms: Forms, chances: Mapping[Tokens, float]) -> dict[str, float]:
    """By word. The chance of "1" does not count that of "10"."""
    found = defaultdict[str, float](float)
    for form, word in forms.items():
        longer = {each[: len(form) + 1] for each in forms if each[: len(form)] == form} - {form}
        found[word] += max(0, chances.get(form, 0) - sum(chances.get(each, 0) for each in longer))
    return found


def _of_like_length(tails: Sequence[list[int]]) -> Iterator[list[int]]:
    """Batches of their places, the shortest first."""
    rows: list[int] = []
    for row in sorted(range(len(tails)), key=lambda k: len(tails[k])):
        if rows and (len(rows) == _MOST_AT_ONCE or len(tails[row]) > 1.3 * len(tails[rows[0]]) + 3):
            yield rows
            rows = []
        rows.append(row)
    yield rows
