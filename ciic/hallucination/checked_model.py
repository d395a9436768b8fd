"""The rows that a Hugging Face model gives, under the evidence check."""

from collections.abc import Sequence
from typing import Any

from PIL import Image

from captioner.errors import InputError

from ..captioning.foreign import ForeignCaptioner
from ..captioning.rows import Row, RowMaker
from ..views.photos import Pixels

MAX_TOKENS, _MOST_TOKENS = 64, 4096
_LONGEST_SIDE = 1536


class ForeignDescriber(RowMaker):
    """`check` is the weight of the evidence check, and 0 switches it off."""

    def __init__(
        self,
        captioner: ForeignCaptioner,
        prompt: str | None = None,
        max_tokens: int | None = None,
        check: float | None = None,
        min_confidence: float | None = None,
    ) -> None:
        self.captioner, self.prompt, self.min_confidence = captioner, prompt, min_confidence
        self.max_tokens = MAX_TOKENS if max_tokens is None else max_tokens
        self.check = 1.0 if check is None else check
        self.batch_size = 8 if captioner.device.type == "cuda" else 4
        if not (isinstance(self.max_tokens, int) and 1 <= self.max_tokens <= _MOST_TOKENS):
            raise InputError(f"max-tokens must be from 1 to {_MOST_TOKENS}, not {max_tokens!r}.")
        if not 0 <= self.check <= 1000:
            raise InputError(f"check must be a number from 0 to 1000, not {check!r}.")
        if prompt and not captioner.takes_text:
            raise InputError(f"{captioner.files.name}: takes no prompt. Leave it out.")

    def with_options(self, **options: Any) -> "ForeignDescriber":
        own: Row = {"prompt": self.prompt, "max_tokens": self.max_tokens, "check": self.check}
        return ForeignDescriber(self.captioner, **own | options)

    def shrink(self, photo: Pixels) -> Image.Image:
        (image := Image.fromarray(photo)).thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        return image

    def __call__(self, photos: Sequence[Image.Image]) -> list[Row]:
        # Here, since it imports transformers, which our own models' commands need not wait for.
        from .prevention import STRENGTH, EvidenceCheck

        model, checks = self.captioner, []
        if self.check and photos:
            options: Row = {"strength": self.check * STRENGTH, "device": str(model.device)}
            checks.append(EvidenceCheck(model.tokenizer, photos, **options))
        found = model.generate(photos, self.prompt, self.max_tokens, checks) if photos else []
        return [self.row(text, text, chance) for text, chance in found]

    def settings(self) -> Row:
        options = {"prompt": self.prompt, "max_tokens": self.max_tokens, "check": self.check}
        return {"model": self.captioner.identity(), **options}
