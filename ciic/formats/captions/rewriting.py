"""Writing results again with other captions, or fewer of them, and all else as it was."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from captioner.data.words import split_words
from captioner.errors import InputError, counted
from captioner.storage.writing import Target, atomic_write

from ..results import Result, Results
from .read_back import Intended
from .rows import GONE, Cell, Row, at, put

logger = logging.getLogger(__name__)

# By a caption's key, that of its words in Karpathy's and TextCaps' files.
_TOKENS = {"raw": "tokens", "caption_str": "caption_tokens"}
_JSON = (".json", ".jsonl")
_SUFFIXES = {
    "table": (".csv", ".tsv"),
    "Excel": (".xlsx", ".xlsm"),
    "Parquet": (".parquet",),
    "tar shards": (".tar",),
}
_KNOWN = {*_JSON, ".xls", ".gz", ".zip", *(each for own in _SUFFIXES.values() for each in own)}


class Typed(str):
    """A caption as a person typed it, which is never spelt anew."""


def require_fitting_name(results: Results, out: Target) -> None:
    """The output has the input's format, so its name may not promise another."""
    own, suffix = results.path.suffix.lower(), Path(out).suffix.lower()
    fitting = [own] if own in _KNOWN else _SUFFIXES.get(results.source.format, _JSON)
    if suffix in _KNOWN and (results.path.is_dir() or suffix not in fitting):
        remedy = "Name a new folder" if results.path.is_dir() else f"End its name in {fitting[0]}"
        raise InputError(
            f"{os.fspath(out)}: would have the format of {results.path}, and not {suffix}. "
            f"{remedy}."
        )


def require_writable(results: Results, *, drops: bool) -> None:
    """Before any work. `drops` says whether results are to be left out, or else changed."""
    obstacle = results.source.obstacle(drops)
    if not obstacle:
        for row, own in results.rows():
            is_needed = len(own) > 1 or not drops
            if is_needed and any(each.caption and not isinstance(each.cell, Cell) for each in own):
                obstacle = f"a caption has no cell of its own at {row.where}"
                break
    if obstacle:
        raise InputError(
            f"{results.path}: its captions cannot be written back, as {obstacle}. CSV or JSON "
            f"Lines with a caption in each row can: `ciic inspect {results.path} --out "
            "plain.jsonl` makes such a copy."
        )


def rewrite(results: Results, out: Target, captions: Iterable[str | None]) -> None:
    """`captions` has one for each result, or None to leave it out."""
    wanted, stale, intended = iter(captions), Counter[str](), Intended(results)

    def edited() -> Iterator[Row]:
        for row, own in results.rows():
            new = [next(wanted, None) for _ in own]
            row.is_dropped = bool(own) and all(each is None for each in new)
            if own and not row.is_dropped:
                intended.add(row, own, new)
            if not row.is_dropped and new != [each.caption for each in own]:
                row.is_changed = True
                stale.update(_edit(row, own, new, results.frame))
            yield row

    with atomic_write(out) as partial:
        results.source.write(edited(), partial)
        # So that whatever gives the captions comes to its own end.
        next(wanted, None)
        intended.require(partial, os.fspath(out))
    for name, count in stale.items():
        logger.warning(
            "%s: in %s, %r still holds the old text.", os.fspath(out), counted(count, "row"), name
        )


def _edit(
    row: Row, own: Sequence[Result], new: Sequence[str | None], frame: tuple[str, str]
) -> set[str]:
    """Returns the other fields that hold a caption which has changed."""
    old, touched = set[str](), {id(cell) for each in own for cell in (each.cell, each.spelt)}
    for result, caption in zip(own, new, strict=True):
        if caption == result.caption:
            continue
        if not isinstance(cell := result.cell, Cell):
            raise InputError(f"{row.where}: has no caption to change. Write it in the file.")
        put(row.tree, cell.place, reworded(cell, result.caption, caption or ""))
        if isinstance(result.spelt, Cell):
            put(
                row.tree, result.spelt.place, _respelt(result.spelt, result.caption, caption, frame)
            )
        holder = at(row.tree, cell.place[:-1])
        if (key := _TOKENS.get(cell.place[-1])) and isinstance(tokens := holder.get(key), list):
            ends = [([mark] if mark in tokens else []) for mark in ("<s>", "</s>")]
            holder[key] = [*ends[0], *split_words(caption or ""), *ends[1]]
        old |= {result.caption} - {""} if caption is not None else set()
    if None in new:
        _close_gaps(row, own, new)
    return {
        name
        for name, value in row.record.items()
        for each in (value if isinstance(value, list) else [value])
        if isinstance(each, Cell) and id(each) not in touched and each.strip() in old
    }


def _close_gaps(row: Row, own: Sequence[Result], new: Sequence[str | None]) -> None:
    """Take left-out captions out of their list. They stay empty if something else would shift."""
    places = [each.cell.place for each in own]
    above = tuple(os.path.commonprefix(places))
    items, holder = at(row.tree, above), at(row.tree, above[:-1])
    if not isinstance(items, list) or not isinstance(holder, dict):
        return
    ours = {place[len(above)] for place in places}
    is_mixed = any(item != "" for k, item in enumerate(items) if k not in ours)
    alike = [each for each in holder.values() if isinstance(each, list) and len(each) == len(items)]
    if len(ours) == len(own) and not is_mixed and len(alike) == 1:
        for place, caption in zip(places, new, strict=True):
            if caption is None:
                items[place[len(above)]] = GONE


def reworded(cell: str, old: str, new: str) -> str:
    """What is around the caption in its cell stays, such as a model's reasoning."""
    head, found, tail = cell.rpartition(old) if old and new else ("", "", "")
    return head + new + tail if found else new


def _respelt(cell: str, old: str, new: str | None, frame: tuple[str, str]) -> str:
    """A job's `text` for a new `caption`, with the capitals that it had."""
    text = cell.removeprefix(frame[0]).removesuffix(frame[1]).strip()
    if new and text != old and not isinstance(new, Typed):
        spelt = {" ".join(split_words(word)): word.rstrip(".,") for word in text.split()[1:]}
        new = " ".join(spelt.get(word, word) for word in new.split())
        new = new[:1].upper() + new[1:]
        if text.endswith(".") and not new.endswith("."):
            new += "."
    return reworded(cell, text, new or "")
