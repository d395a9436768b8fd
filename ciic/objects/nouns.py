"""The general list of everyday nouns. docs/starter.md says where it comes from."""

import csv
import functools
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from captioner.storage.reading import read_text

from .classes import with_plurals
from .words import plain


class Noun(NamedTuple):
    # With its article, if it takes one. A bracket may tell which sense is meant: "a crane (bird)".
    text: str
    wider: str
    # How common it is, on the Zipf scale. A noun without one is recognised, but never said.
    zipf: float | None
    # Whether a detector can draw a box around it, as it cannot around a place or a material.
    boxable: bool

    @property
    def name(self) -> str:
        return plain(re.sub(r"^an? |\(.*", "", self.text))


@functools.cache
def everyday_nouns() -> list[Noun]:
    _, *rows = csv.reader(read_text(Path(__file__).with_name("nouns.csv")).splitlines())
    return [
        Noun(text, wider, float(zipf) if zipf else None, box == "1")
        for text, wider, zipf, box in rows
    ]


@functools.cache
def noun_forms() -> dict[str, Noun]:
    """By its singular and its plural."""
    nouns = {noun.name: noun for noun in everyday_nouns()}
    return {form: nouns[name] for form, name in forms_of(nouns).items()}


def forms_of(names: Collection[str]) -> dict[str, str]:
    """Each name, by its singular and its plural."""
    singulars = {name[:-1]: name for name in names if re.search("[^s]s$", name)}
    return singulars | with_plurals({name: name for name in names})
