"""A Hugging Face chat model as a judge. It looks at a photo once for all its questions."""

import copy
import functools
import os
from collections.abc import Iterator, Sequence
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
        tails, found = [self._ids(each.text)[shared:] for each in questions], dict[int, float]()
        for rows in _of_like_length(tails):
            for row, logits in zip(rows, self._next(seen, [tails[k] for k in rows]), strict=True):
                right, wrong = (
                    logits[self._tokens(each)].logsumexp(0) for each in questions[row][1:]
                )
                found[row] = float(right - wrong)
        return [found[row] for row in range(len(questions))]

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

    def _tokens(self, words: tuple[str, ...]) -> list[int]:
        """The first of each word, however an answer may begin with it."""
        forms = [gap + form for w in words for form in (w, w.capitalize()) for gap in ("", " ")]
        tokenizer = self.model.tokenizer
        first = {tokenizer.encode(form, add_special_tokens=False)[0] for form in forms}
        return [token for token in first if tokenizer.decode([token]).strip()]


def _of_like_length(tails: Sequence[list[int]]) -> Iterator[list[int]]:
    """Batches of their places, the shortest first."""
    rows: list[int] = []
    for row in sorted(range(len(tails)), key=lambda k: len(tails[k])):
        if rows and (len(rows) == _MOST_AT_ONCE or len(tails[row]) > 1.3 * len(tails[rows[0]]) + 3):
            yield rows
            rows = []
        rows.append(row)
    yield rows
