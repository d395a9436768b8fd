"""Switching off a trained model's interventions, to see what they change."""

from collections.abc import Iterable

from captioner.errors import InputError
from captioner.modeling.intervention import DICTIONARY_NAMES

from ..views.extraction import View

Parts = str | Iterable[str]


def parts_named(given: Parts) -> list[str]:
    """From a list of names, or one text with commas between them."""
    names = given.replace(",", " ").split() if isinstance(given, str) else given
    parts = sorted({str(name).upper() for name in names})
    if unknown := [part for part in parts if part not in ("Z", *DICTIONARY_NAMES)]:
        raise InputError(f"There is no part {unknown[0]!r} to switch off. Choose from Z, D1, D2.")
    return parts


def switch_off_z(view: View | None) -> None:
    """Before the view's first photo."""
    if not ((detector := getattr(view, "detector", None)) and detector.switch_off()):
        raise InputError("This model has no Z: it has no detector that was trained with Eq. 3.")
