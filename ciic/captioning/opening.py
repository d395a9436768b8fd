"""The one way to open a captioner."""

import inspect
import re
from pathlib import Path
from typing import Any

from captioner.errors import InputError
from captioner.registry import Registry

from ..runs.hub import KIND, hub_files
from .hugging_face import HuggingFaceCaptioner
from .interface import Captioner
from .own import OwnCaptioner
from .served import ServedCaptioner

CAPTIONERS = Registry("kind of captioner")
CAPTIONERS.register("ciic")(OwnCaptioner)
CAPTIONERS.register("hugging_face")(HuggingFaceCaptioner)
CAPTIONERS.register("served")(ServedCaptioner)


def open_captioner(model: str | Path | None, device: str = "auto", **given: Any) -> Captioner:
    """Of `given`, its class takes what it names, and the rest are options. Call `ready` next."""
    given = {name: value for name, value in given.items() if value is not None}
    kind, name = _kind(model, is_served="endpoint" in given)
    taken = given.keys() & inspect.signature(make := CAPTIONERS[kind]).parameters.keys()
    captioner: Captioner = make(name, device, **{key: given.pop(key) for key in taken})
    return captioner.using(**given)


def _kind(model: str | Path | None, *, is_served: bool) -> tuple[str, str]:
    name = str(model or "starter")
    if is_served:
        if not model:
            raise InputError("--endpoint needs --model, the name that the server knows it by.")
        return "served", name
    if (named := re.fullmatch("([a-z][a-z0-9_]+):(.*)", name)) and not Path(name).exists():
        if named[1] in CAPTIONERS and named[1] != "served":
            return named[1], named[2]
        raise InputError(
            f"{name}: no such model here. For a server's model, add its address as --endpoint. "
            f"For a plug-in's kind {named[1]!r}, add --plugin, or in Python import it."
        )
    return ("hugging_face" if (files := hub_files(model)) and files.kind != KIND else "ciic"), name
