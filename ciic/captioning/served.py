"""A model behind OpenAI's chat API, as a captioner."""

import io
import logging
from collections.abc import Mapping, Sequence
from typing import Any, Self

from captioner.errors import InputError

from ..views.photos import Pixels
from .interface import Captioner, Option, Row
from .prompted import OPTIONS, PROMPT, row_of

logger = logging.getLogger(__name__)

_NO_CHECK = (
    "The evidence check cannot reach a server's logits. To remove invented objects, run "
    "`ciic correct` on the captions."
)


class ServedCaptioner(Captioner):
    def __init__(
        self,
        name: str,
        device: str,
        endpoint: str,
        requests: int = 8,
        timeout: float = 300,
        side: int = 1024,
    ) -> None:
        from ..pretrained.chat_client import ChatClient

        super().__init__(name, device)
        Option("", int, least=1, most=256).require("requests", requests)
        Option("", float, least=0.01, most=86_400).require("timeout", timeout)
        Option("", int, least=32, most=8192).require("side", side)
        self.at_once, self.side, self.client = requests, side, ChatClient(endpoint, name, timeout)

    def own_options(self) -> Mapping[str, Option]:
        return OPTIONS

    def using(self, **options: Any) -> Self:
        if options.pop("check", None):
            raise InputError(_NO_CHECK)
        return super().using(**options)

    def ready(self) -> Self:
        if not self.client.is_connected:
            self.client.connect()
            logger.info(_NO_CHECK)
        return self

    def settings(self) -> Row:
        """Not the address, so that a job can go on when its server has moved."""
        return super().settings() | {"side": self.side}

    def signature(self) -> str | None:
        return answer.text if (answer := self.client.probe()) else None

    def shrink(self, photo: Pixels) -> bytes:
        """Encoded anew from upright pixels, so nothing else of the file is sent."""
        super().shrink(photo).save(encoded := io.BytesIO(), "JPEG", quality=90)
        return encoded.getvalue()

    def __call__(self, photos: Sequence[bytes]) -> list[Row]:
        from ..pretrained.chat_client import Unanswered

        try:
            return [
                row_of(self.client.ask(photos[0], self["prompt"] or PROMPT, self["max_tokens"]))
            ]
        except Unanswered as error:
            return [{"error": str(error)}]
