"""Which column or key holds the photo and the caption: by the usual names, or as the user says."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from captioner.errors import InputError, listing

# Without case, spaces or punctuation. In each group, an earlier line wins.
_FILES = (
    "filename imagename imagefile imagefilename imagepath filepath imgname imgpath photoname",
    "image images img photo picture file path",
    "name",
)
_IDS = ("imageid cocoid", "imgid photoid", "customid", "id", "questionid")
_CAPTIONS = (
    "caption",
    "comment description text sentence raw",
    "answer output prediction pred response reply generatedtext",
)
_SPLITS = ("split", "subset")

_OPTIONS = {
    "captions": {"photo": "--photo-key", "caption": "--caption-key"},
    "results": {"photo": "--photo-key", "caption": "--caption-key"},
    "references": {"photo": "--reference-photo-key", "caption": "--reference-key"},
}


class NoFields(InputError):
    """Nothing in the file is known as the photo, or nothing as the caption."""


@dataclass(frozen=True)
class Keys:
    """How a file is to be read. Dots lead to a nested key, as in doc.file_name."""

    photo: str | None = None
    caption: str | None = None
    # Results stay one to a record, and keep their empty captions.
    role: Literal["captions", "references", "results"] = "captions"
    # A file that gives the photo of each `question_id`.
    questions: Path | None = None
    caption_is_id: bool = False
    # Whether a model's reasoning, special tokens and echoed prompt stay in its captions.
    raw: bool = False
    # For results that are streamed and may be written back. Each text then knows its place.
    to_edit: bool = False
    # Of one file among several: the folder of its photos, and their split if they name none.
    folder: str = ""
    split: str = ""

    def remedy(self, what: str, key: str = "KEY") -> str:
        """How to name the key of the "photo" or the "caption"."""
        option = f"{_OPTIONS[self.role][what]} {key}"
        if self.role != "captions":
            return option
        return f"`ciic inspect FILE {option} --out plain.jsonl`, and use that file"

    def lacking(self, where: object, names: Sequence[str]) -> NoFields:
        found = _candidates(names, self)
        what = "photo" if found["caption"] else "caption"
        given = self.photo if what == "photo" else self.caption
        cause = f"has no {given!r}" if given else f"no usual name holds the {what}"
        have = listing([repr(name[:40]) for name in names], 20) or "none"
        return NoFields(
            f"{where}: {cause}. Its keys or columns are {have}. Name the {what}'s with "
            f"{self.remedy(what)}. docs/data.md shows the formats."
        )


USUAL = Keys()


@dataclass(frozen=True)
class Fields:
    """Where several names could hold one thing, each record's values must agree."""

    files: Sequence[str]
    ids: Sequence[str]
    split: str | None
    captions: Sequence[str]
    # Other names that could hold the caption.
    rivals: Sequence[str] = ()
    keys: Keys = USUAL

    def describe(self) -> str:
        roles = {
            "photos": self.files,
            "ids": self.ids,
            "splits": ([self.split] if self.split else []),
        }
        named = [f"{role} from {names[0]!r}" for role, names in roles.items() if names]
        return "; ".join([*named, f"captions from {', '.join(map(repr, self.captions))}"])


@functools.lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def is_ours(names: Iterable[str]) -> bool:
    """Whether these are the columns of a job of `ciic caption`."""
    plain = set(map(plain_name, names))
    return {"file", "caption"} <= plain and not plain.isdisjoint(["confidence", "error"])


def find_fields(names: Sequence[str], where: str, keys: Keys = USUAL) -> Fields | None:
    """None if no name holds the photo, or none the caption."""
    found = _candidates(names, keys)
    if not found["caption"] or not (found["photo"] or found["id"]):
        return None
    for role, rivals in found.items():
        twice = [name for name in rivals if rivals.count(name) > 1]
        if clash := twice or (rivals[1:] and rivals if role == "split" else []):
            raise InputError(
                f"{where}: both {clash[0]!r} and {clash[1]!r} could hold the {role}. Rename or "
                "remove one. Several captions go in caption_1, caption_2 and so on."
            )
    first = _stem(found["caption"][0])
    captions = [name for name in found["caption"] if _stem(name) == first]
    rivals = [name for name in found["caption"] if name not in captions]
    split = next(iter(found["split"]), None)
    return Fields(found["photo"], found["id"], split, captions, rivals, keys)


def _stem(name: str) -> str:
    """caption_1, caption_2 and "captions" are all "caption"."""
    return re.sub(r"s?\d*$", "", plain_name(name))


def _candidates(names: Sequence[str], keys: Keys) -> dict[str, list[str]]:
    plain = {name: plain_name(name) for name in names}

    def best(groups: Sequence[str], forms: Mapping[str, str] = plain) -> list[str]:
        each = ([name for name in names if forms[name] in group.split()] for group in groups)
        return next(filter(None, each), [])

    def given(key: str) -> list[str]:
        return [key] if key in plain else [name for name in names if plain[name] == plain_name(key)]

    if keys.photo:
        files, ids = given(keys.photo), []
    else:
        # Beside an id, a result's "name" is as likely the model's.
        files = best(_FILES[:2] if keys.role == "results" and best(_IDS) else _FILES)
        last = {name: plain_name(name.rpartition(".")[2]) for name in names}
        files = files or ([] if best(_IDS[:3]) else best(_FILES[:2], last))
        # Beside a file's name, a bare "id" is as likely to number the rows.
        ids = best(_IDS[: 1 if keys.role == "results" else 2] if files else _IDS)
        ids = ids if files or ids else best(_IDS[:1], last)
    # No nested key is taken unasked: a harness logs the references there.
    stems = {name: _stem(name) for name in names}
    captions = given(keys.caption) if keys.caption else best(_CAPTIONS, stems)
    if keys.role == "results" and not keys.caption:
        # Beside a "prediction", a "caption" may be the reference.
        captions += [name for name in best(_CAPTIONS[2:], stems) if name not in captions]
    return {"photo": files, "id": ids, "split": best(_SPLITS), "caption": captions}
