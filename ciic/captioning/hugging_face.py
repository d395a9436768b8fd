"""A Hugging Face image-to-text model, as a captioner under the evidence check."""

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

    def own_options(self) -> Mapping[str, Option]:
        check = Option("Evidence check (0 is off)", float, 1.0, *RANGES["check"][1:])
        options = OPTIONS | {"check": check}
        return {k: each for k, each in options.items() if k != "prompt" or self.model.takes_text}

    @property
    def _prompt(self) -> str | None:
        return self.chosen.get("prompt") or (PROMPT if self.model.template else None)

    def ready(self) -> Self:
        self.model.network.eval()
        self.batch_size = BATCH_SIZE
        if self.model.device.type == "cuda":
            inputs = self.model.processed([Image.new("RGB", (self.side, self.side))], self._prompt)
            tokens = self["max_tokens"] + sum(ids.numel() for ids in inputs.get("input_ids", ()))
            self.batch_size = min(_MOST_PHOTOS, self.model.that_fit(tokens, inputs))
        return self

    def settings(self) -> Row:
        return super().settings() | {"model": self.model.files.identity()}

    def __call__(self, photos: Sequence[Image.Image]) -> list[Row]:
        # Here, since it imports transformers, which our own models' commands need not wait for.
        from .prevention import checked_answers

        found = checked_answers(self.model, photos, self._prompt, self["max_tokens"], self["check"])
        return list(map(row_of, found))
