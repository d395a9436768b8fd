"""Switching off a trained model's interventions, to see what they change."""

from collections.abc import Collection, Iterable

from captioner.errors import InputError
from captioner.modeling.intervention import DICTIONARY_NAMES, Dictionary
from captioner.modeling.model import CIIC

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


def switch_off_dictionaries(model: CIIC, names: Collection[str]) -> None:
    """Before any search: give "D1" or "D2" constant expectations."""
    dictionaries = [each for each in model.decoder.modules() if isinstance(each, Dictionary)]
    if not dictionaries and (asked := [name for name in DICTIONARY_NAMES if name in names]):
        raise InputError(f"This model has no {asked[0]}: it was trained without Eq. 9.")
    for name, dictionary in zip(DICTIONARY_NAMES, dictionaries, strict=False):
        dictionary.is_constant |= name in names
