"""What a plain caption can say: our lists, and a user's own nouns."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from captioner.data.words import split_words
from captioner.errors import InputError
from captioner.storage import limits
from captioner.storage.reading import read_text

from ...objects.nouns import everyday_nouns

# From here on, a word's frequency no longer counts for it. A user's own nouns have this.
USUAL = 4.5
_MOST_WORDS = 6


class Wording(NamedTuple):
    # "noun", or one of details.csv: a "form" that is no photo, a "style", a "place", a "colour".
    kind: str
    # As a caption writes it. A noun has its article, if it takes one.
    words: str
    # For the text encoder. With {}, it stands for what it adds to a photo of anything.
    prompt: str
    # A noun's wider noun. Of a place or a colour, the nouns that it can go with, between bars.
    wider: str = ""
    # How common a noun is, on the Zipf scale.
    zipf: float = 0.0

    @property
    def name(self) -> str:
        return bare(self.words)


def bare(noun: str) -> str:
    """As in a caption, and without the article."""
    return " ".join(split_words(re.sub(r"(?i)^(an?|the|some) ", "", noun)))


def article(words: str) -> str:
    """Going by the spelling, which is right for nearly all nouns."""
    return (
        "an"
        if re.match(r"(?i:(?!eu|uni|uk|ur[ai]|ut)[aeiou]|hour)|[FHLMNRSX][A-Z]", words)
        else "a"
    )


def read_entries(own: Path | None = None) -> list[Wording]:
    """Ours, with the nouns of the file `own`."""
    nouns = (
        _noun(text, wider, zipf) for text, wider, zipf, _ in everyday_nouns() if zipf is not None
    )
    by_name = {entry.name: entry for entry in nouns}
    if own:
        for where, noun, wider in _own_nouns(own):
            new = _noun(_with_article(noun), bare(wider), USUAL)
            if old := by_name.get(new.name):
                new = (new if "(" in noun else old)._replace(
                    wider=new.wider or old.wider, zipf=USUAL
                )
            by_name[new.name], above = new, new.wider
            while above:
                if above == new.name:
                    raise InputError(
                        f"{where}: {noun!r} would be a kind of itself. Remove it there."
                    )
                above = by_name[above].wider
    _, *details = csv.reader(read_text(Path(__file__).with_name("details.csv")).splitlines())
    return [*by_name.values(), *(Wording._make([*row, 0.0]) for row in details)]


def _noun(text: str, wider: str, zipf: float) -> Wording:
    """In "a crane (bird)", the bracket tells the encoder which sense is meant."""
    words = re.sub(r"\s*\(.*", "", text)
    return Wording("noun", words, f"a photo of {text.lower()}.", wider, zipf)


def _with_article(noun: str) -> str:
    if given := re.match(r"(?i)(an?|the|some) (.+)", noun):
        start = given[1].lower()
        return given[2] if start == "some" else f"{start} {given[2]}"
    is_plural = re.search(r"(?<![isu])s$", re.sub(r"\s*\(.*", "", noun))
    return noun if is_plural else f"{article(noun)} {noun}"


def _own_nouns(path: Path) -> list[tuple[str, str, str]]:
    """Each noun's place in the file, the noun, and any wider one."""
    found = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        where, line = f"{path}, line {number}", re.sub(r"^\s*([-*\u2022]|\d+[.)])\s|#.*", "", line)
        wider, _, rest = line.rpartition(":")
        parts = [wider, *re.split(r"[,;\t](?![^(]*\))", rest)]
        wider, *nouns = (" ".join(part.replace("_", " ").split()).strip("\"'. ") for part in parts)
        for noun, above in [(wider, ""), *((noun, wider) for noun in nouns)]:
            words = split_words(noun.partition("(")[0])
            if not noun or (number == 1 and re.fullmatch(r"(?i)(noun|name)s?", noun)):
                continue
            if (
                not any(map(str.isalpha, "".join(words)))
                or len(words) > _MOST_WORDS
                or set(noun) & set("{}[]:")
            ):
                raise InputError(
                    f"{where}: {noun[:60]!r} is no name of up to {_MOST_WORDS} words. Write one "
                    "noun a line, or a group as in `bird: kea, tui`."
                )
            found.append((where, noun, above))
        if len(found) > limits.NOUNS:
            raise InputError(f"{path}: has over {limits.NOUNS:,} nouns. Keep the likely ones.")
    if not found:
        raise InputError(f"{path}: holds no nouns. Write one a line, or remove decode.nouns.")
    return found
