"""A Hugging Face image-to-text model, as a captioner under the evidence check."""

import functools
from collections.abc import Mapping, Sequence
from typing import Self

from PIL import Image

from captioner.generation.decoding import RANGES

from ..pretrained.image_to_text import ImageToText
from ..views.extraction import BATCH_SIZE
from .interface import Captioner, Option, Row
from .prompted import OPTIONS, PROMPT, row_of

# Two batches of photos wait in memory, each photo with up to 7 MB.
_MOST_PHOTOS = 128


class HuggingFaceCaptioner(Captioner):
    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, device)
        self.model = ImageToText(name, device)
        # `ready` is called for each request, also on copies with other options.
        self._that_fit = functools.lru_cache(functools.partial(_that_fit, self.model, self.side))

    def own_options(self) -> Mapping[str, Option]:
        check = Option("Evidence check (0 is off)", float, 1.0, *RANGES["check"][1:])
        options = OPTIONS | {"check": check}
        return {k: each for k, each in options.items() if k != "prompt" or self.model.takes_text}

    @property
    def _prompt(self) -> str | None:
        return self.chosen.get("prompt") or (PROMPT if self.model.template else None)

    def ready(self) -> Self:
        self.model.network.eval()
        is_gpu = self.model.device.type == "cuda"
        self.batch_size = self._that_fit(self._prompt, self["max_tokens"]) if is_gpu else BATCH_SIZE
        return self

    def settings(self) -> Row:
        return super().settings() | {"model": self.model.files.identity()}

    def __call__(self, photos: Sequence[Image.Image]) -> list[Row]:
        # Here, since it imports transformers, which our own models' commands need not wait for.
        from .prevention import checked_answers

        found = checked_answers(self.model, photos, self._prompt, self["max_tokens"], self["check"])
        return list(map(row_of, found))


def _that_fit(model: ImageToText, side: int, prompt: str | None, max_tokens: int) -> int:
    inputs = model.processed([Image.new("RGB", (side, side))], prompt)
    tokens = max_tokens + sum(ids.numel() for ids in inputs.get("input_ids", ()))
    return min(_MOST_PHOTOS, model.that_fit(tokens, inputs))
