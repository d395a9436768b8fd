"""A caption's segments: its lines and tags, apart from the markup around them and in them."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

# Of characters.
Span = tuple[int, int]

_BOX = r"(?:<box>.*?</box>|<object>.*?</object>|<loc_?\d+>|\{[<>\d|]+\}| ?\[+\d[\d., ;]{5,}\]+)"
# Each has what opens it, the words, and what closes it. A box belongs to the word before it.
_MARKUP = [
    re.compile(rf"(?P<a><(?!box>|object>)(\w+)> ?).+?(?P<b> ?</\2>{_BOX}*)"),
    re.compile(rf"(?P<a>)[\w'-]+(?P<b>{_BOX}+)"),
    re.compile(r"(?P<a>\[)[^][]+(?P<b>\]\([^()\s]+\))"),
    re.compile(r"(?P<a>\(+)[^(),]+(?P<b>:[\d.]+\)+)"),
    *(
        re.compile(rf"(?<!\w)(?P<a>{m})(?=\S).+?(?<=\S)(?P<b>{m})(?!\w)")
        for m in (r"\*\*", "__", r"\*", "_")
    ),
]
_NUMBER = re.compile(r"(\s*)(\d{1,2})(?=[.)]\s)")
# As "**Lighting:**" or "*Sky*:". It may also stand between two sentences.
_MARKED_LABEL = "|".join(
    rf"{m}[^*_:\n\0]{{1,60}}(?::{m}|{m} ?:)" for m in (r"\*\*", "__", r"\*", "_")
)
# A bullet or a number, and then any label.
_LEAD = re.compile(
    r"[\s>]*(?:(?:[-*+\u2022]|\d{1,2}[.)])\s+)?"
    rf"(?:(?:{_MARKED_LABEL}|[A-Z][\w/&]*(?: [\w/&]+)?:)\s+)?"
)
_NEXT_LABEL = re.compile(rf"(?<=[.!?])\s+(?=(?:{_MARKED_LABEL})\s)")
_BARE_LABEL = re.compile(rf"(?m)(?:{_MARKED_LABEL})(?:,? *\0)+\.?(?= *(?:{_MARKED_LABEL}|\r?$))")
_HEADING = re.compile(
    r"\s*(?:(#+) .*|(?:[-*+\u2022] |\d+[.)] )?(?:\*\*[^*.]{1,40}\*\*:?|[\w/& ]{1,40}:)\s*)"
)
# As "ohwx, " before a sentence, or "in the style of TOK, ".
_TRIGGER = re.compile(
    r"(?:<[^<>\s]+:[^<>]+>,?\s*)*(?:[^\s,.]+(?: [^\s,.]+)?,\s+(?=[A-Z][a-z]*\s))?"
)
_PROSE = re.compile(r"(?i)(?:an?|the|and|or|with|while|which|his|her|its|their)\s")


class Mark(NamedTuple):
    """Markup around some words, by its places in the caption."""

    opening: Span
    closing: Span


class Segment(NamedTuple):
    """A line's prose, or one tag."""

    span: Span
    is_tag: bool
    # Without markup, and where each of its characters is in the caption.
    text: str
    places: list[int]
    marks: list[Mark]

    def in_caption(self, start: int, end: int) -> Span:
        return self.places[start], self.places[end - 1] + 1


def segments_of(caption: str) -> Iterator[Segment]:
    """Headings, bullets, labels and trigger words are in none."""
    lines = list(re.finditer(r"[^\r\n]+", caption))
    for line in lines:
        if len(lines) > 1 and (_HEADING.fullmatch(line[0]) or line[0].lstrip().startswith("```")):
            continue
        gaps = _NEXT_LABEL.finditer(caption, _past(_LEAD, caption, *line.span()), line.end())
        edges = [line.start(), *(edge for gap in gaps for edge in gap.span()), line.end()]
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            yield from _of_an_item(caption, start, end)


def _of_an_item(caption: str, start: int, end: int) -> Iterator[Segment]:
    """Of a line, or of the part of it that belongs to one label."""
    start = _past(_TRIGGER, caption, _past(_LEAD, caption, start, end), end)
    marks, hidden = _markup(caption, start, end)
    shown = "".join("\0" if k in hidden else caption[k] for k in range(start, end))
    pieces = list(re.finditer(r"[^,|\s](?:[^,|]*[^,|\s])?", shown))
    are_tags = _are_tags([piece[0].replace("\0", "") for piece in pieces])
    if not (are_tags or shown.startswith("|")):
        pieces = list(re.finditer(r"\S(?:.*\S)?", shown))
    for piece in pieces:
        span = start + piece.start(), start + piece.end()
        places = [k for k in range(*span) if k not in hidden]
        text = "".join(caption[k] for k in places).replace("\xa0", " ")
        if is_tag := are_tags and len(text.split()) <= 4:
            text = text.replace("_", " ")
            # As "2girls".
            if count := re.match(r"\d\+?(?=[a-z]{3})", text):
                text = f"{count[0]} {text[count.end() :]}"
                places.insert(count.end(), places[count.end()])
        if re.search(r"[^\W\d]", text):
            own = [m for m in marks if m.opening[0] < span[1] and span[0] < m.closing[1]]
            yield Segment(span, is_tag, text, places, own)


def _past(pattern: re.Pattern[str], text: str, start: int, end: int) -> int:
    found = pattern.match(text, start, end)
    return found.end() if found else start


def _markup(caption: str, start: int, end: int) -> tuple[list[Mark], set[int]]:
    marks, hidden = [], set[int]()
    for pattern in _MARKUP:
        for found in pattern.finditer(caption, start, end):
            own = {*range(*found.span("a")), *range(*found.span("b"))}
            if hidden.isdisjoint(own):
                marks.append(Mark(found.span("a"), found.span("b")))
                # In "and<ref> a dog", the space still parts two words.
                is_glued = found["a"].endswith(" ") and caption[start : found.start()][-1:].strip()
                hidden |= own - {found.end("a") - 1} if is_glued else own
    return sorted(marks), hidden


def _are_tags(pieces: list[str]) -> bool:
    short = [len(each.split()) <= 3 and not _PROSE.match(each) for each in pieces]
    if len(pieces) < 2 or re.search(r"\b(and|or)\b.*\.$", pieces[-1]):
        return False
    if sum(short) < 3:
        return all(short) and not pieces[-1].endswith(".")
    return sum(short) >= 0.6 * len(pieces)


def changed(caption: str, changes: Iterable[Mapping[str, Any]]) -> str:
    """The caption, with its accents composed, after these changes. Its structure stays whole."""
    for change in sorted(changes, key=lambda each: -each["start"]):
        # A NUL marks where something has gone.
        after = change["after"] or "\0"
        caption = caption[: change["start"]] + after + caption[change["end"] :]
    if "\0" not in caption:
        return caption
    # A label goes with its item.
    caption = _BARE_LABEL.sub("\0", caption)
    lines = re.findall(r"[^\n]*\n|[^\n]+", caption)
    is_gone = [
        "\0" in line and not re.search(r"\w", line[_past(_LEAD, line, 0, len(line)) :])
        for line in lines
    ]
    for k in reversed(range(len(lines))):
        below = [is_gone[n] for n in _section(lines, k) if lines[n].strip()]
        is_gone[k] |= bool(below) and all(below)
    kept, lost = list[str](), dict[str, int]()
    for line, gone, before in zip(lines, is_gone, [False, *is_gone], strict=False):
        if number := _NUMBER.match(line):
            lost[number[1]] = lost.get(number[1], 0) * (number[2] != "1") + gone
            line = f"{number[1]}{int(number[2]) - lost[number[1]]}{line[number.end() :]}"
        is_spare = before and not line.strip() and not (kept and kept[-1].strip())
        if not (gone or is_spare):
            kept.append(_closed_up(line))
    return "".join(kept).rstrip() + caption[len(caption.rstrip()) :] * bool(kept)


def _section(lines: list[str], k: int) -> Iterable[int]:
    """The lines under a heading."""

    def rank(line: str) -> int:
        heading, indent = _HEADING.fullmatch(line.rstrip()), len(line) - len(line.lstrip())
        if heading:
            return len(heading[1] or "#" * 7) + indent
        # One sentence may lead into a list too.
        return 7 + indent if re.fullmatch(r"[^.!?]*:\s*", line) else 99

    if rank(lines[k]) == 99:
        return ()
    below = list(
        itertools.takewhile(lambda n: rank(lines[n]) > rank(lines[k]), range(k + 1, len(lines)))
    )
    if lines[k].startswith("#"):
        return below
    # "Objects:" heads only the block that follows it.
    block = itertools.dropwhile(lambda n: not lines[n].strip(), below)
    return list(itertools.takewhile(lambda n: lines[n].strip(), block))


def _closed_up(line: str) -> str:
    """A sentence takes its space with it, and a tag its comma."""
    line = re.sub(r"(?:,? *\0)+(?=\.?[)\]\"\u201d]?\s*$)", "", line)
    return re.sub(r"\0,? *", "", line)
