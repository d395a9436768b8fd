"""A Hugging Face image-to-text model, as a captioner under the evidence check."""

from collections.abc import Mapping, Sequence
from typing import Self

from PIL import Image

from captioner.generation.decoding import RANGES

from ..pretrained.image_to_text import ImageToText
from .interface import Captioner, Option, Row
from .prompted import OPTIONS, PROMPT, row_of


class HuggingFaceCaptioner(Captioner):
    def __init__(self, name: str, device: str) -> None:
        super().__init__(name, device)
        self.model = ImageToText(name, device)
        self.batch_size = 8 if self.model.device.type == "cuda" else 4

    def own_options(self) -> Mapping[str, Option]:
        check = Option("Evidence check (0 is off)", float, 1.0, *RANGES["check"][1:])
        options = OPTIONS | {"check": check}
        return {k: each for k, each in options.items() if k != "prompt" or self.model.takes_text}

    def ready(self) -> Self:
        self.model.network.eval()
        return self

    def settings(self) -> Row:
        return super().settings() | {"model": self.model.files.identity()}

    def __call__(self, photos: Sequence[Image.Image]) -> list[Row]:
        # Here, since it imports transformers, which our own models' commands need not wait for.
        from .prevention import checked_answers

        prompt = self.chosen.get("prompt") or (PROMPT if self.model.template else None)
        found = checked_answers(self.model, photos, prompt, self["max_tokens"], self["check"])
        return list(map(row_of, found))
