"""Taking claims out of a caption: the least that leaves a whole text, and nothing added."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...objects.words import word_set
from .edits import SUBJECTS, Edit
from .parser import Sentence
from .reading import Reading
from .rejoining import words_left
from .segments import Segment, Span
from .wholeness import is_whole, unpaired

Change = dict[str, Any]
Doubt = Mapping[str, Any]

_MOST_REACH = 2
_REFERRING = word_set("""another both each he her his it its one others she some their them these
    they this those""")


def changes_for(reading: Reading, doubts: Sequence[Doubt]) -> list[Change]:
    """One for each sentence or tag with a doubt, unless it is left for review."""
    changes: list[Change] = []
    # What the sentences just before were removed for, and whether the last one's list got shorter.
    lost, is_shorter, last_end = set[str](), False, 0
    for segment, sentence, (start, end) in _sentences(reading):
        # Nothing refers back past a heading or a label.
        if re.search(r"[^\W\d]", reading.text[last_end:start]):
            lost, is_shorter = set(), False
        last_end = end
        own = [
            (doubt, span) for doubt in doubts for span in doubt["spans"] if start <= span[0] < end
        ]
        reasons = [
            {key: doubt[key] for key in ("words", "name", "probability")} for doubt, _ in own
        ]
        is_orphan = not segment.is_tag and _refers_back(sentence, lost, is_shorter=is_shorter)
        if not (reasons or is_orphan):
            lost, is_shorter = set(), False
            continue
        edit = None if is_orphan or segment.is_tag else _least_edit(segment, sentence, own)
        if not edit:
            start, end = _inside_brackets(reading.text, start, end)
        if not _may_change(reading, segment, sentence, edit, (start, end)):
            lost, is_shorter = set(), False
            continue
        after = _written(edit, segment, reading.text) if edit else ""
        lost = set() if edit else lost | {reason["name"] for reason in reasons}
        is_shorter = bool(edit and edit.lists)
        change = {"start": start, "end": end, "before": reading.text[start:end], "after": after}
        changes.append(change | {"doubts": list({r["words"]: r for r in reasons}.values())})
    return [change for change in changes if change["after"] != change["before"]]


def _inside_brackets(caption: str, start: int, end: int) -> Span:
    """A sentence's place without the bracket or quotation mark that opens or closes several."""
    for inner in ((start, end), (start + 1, end), (start, end - 1)):
        if not any(unpaired(caption[slice(*inner)])):
            return inner
    return start, end


def _may_change(
    reading: Reading, segment: Segment, sentence: Sentence, edit: Edit | None, place: Span
) -> bool:
    """Not if protected words would go, or one half of some markup. Then it is left for review."""
    start, end = place
    gone = [t for t in sentence if not edit or edit.words.get(t.i) != t.text]
    if any(a <= segment.places[t.idx] < b for t in gone for a, b in reading.protected):
        return False
    for (opens, _), (_, closes) in segment.marks:
        if opens < end and start < closes and (start <= opens) != (closes <= end):
            return False
    # A mark without any partner, as that of inches, may go.
    own, others = reading.text[start:end], reading.text[:start] + reading.text[end:]
    return bool(edit) or not (any(unpaired(own)) and any(unpaired(others)))


def _least_edit(
    segment: Segment, sentence: Sentence, doubts: Sequence[tuple[Doubt, Span]]
) -> Edit | None:
    """That leaves it whole. None if only taking the sentence does."""
    for reach in range(_MOST_REACH + 1):
        edit = Edit(sentence, reach)
        for doubt, (_, end) in doubts:
            last = [token for token in sentence if segment.places[token.idx] < end][-1]
            edit.remove(doubt.get("kind", "object"), last)
        if edit.is_lost:
            break
        if is_whole(edit):
            return edit
    return None


def _sentences(reading: Reading) -> Iterator[tuple[Segment, Sentence, Span]]:
    """Each with its place in the caption, and the markup that belongs to its words alone."""
    for segment, doc in reading.segments:
        for sentence in [doc[:]] if segment.is_tag else doc.sents:
            if words := sentence.text.strip():
                first = sentence.start_char + sentence.text.index(words)
                start, end = segment.in_caption(first, first + len(words))
                outside = [k for k in segment.places if not start <= k < end]
                for (opens, _), (_, closes) in segment.marks:
                    if (
                        opens < end
                        and start < closes
                        and not any(
                            opens <= k < closes and reading.text[k].strip() for k in outside
                        )
                    ):
                        start, end = min(start, opens), max(end, closes)
                yield segment, sentence, (start, end)


def _refers_back(sentence: Sentence, lost: set[str], *, is_shorter: bool) -> bool:
    """As "It is red" or "They are both ripe", which cannot stay after what they speak of."""
    for subject in (each for each in sentence.root.children if each.dep_ in SUBJECTS):
        first = subject.left_edge.lower_
        if not lost:
            return is_shorter and first in ("both", "they", "each", "one")
        if first in ("he", "her", "his", "she"):
            return "person" in lost
        is_whole_photo = subject.lemma_ in ("image", "photo", "picture", "scene")
        is_dummy = first == "it" and sentence.root.lemma_ in ("appear", "seem", "look")
        return first in _REFERRING and not (is_whole_photo or is_dummy)
    return False


def _written(edit: Edit, segment: Segment, caption: str) -> str:
    """With each piece of markup around those of its words that are left."""
    tokens, doc = words_left(edit), edit.sentence.doc
    places = [segment.places[doc[k].idx] for k, _, _ in tokens]
    opens, closes = [""] * len(tokens), [""] * len(tokens)
    for opening, closing in segment.marks:
        if inside := [n for n, at in enumerate(places) if opening[1] <= at < closing[0]]:
            opens[inside[0]] += caption[slice(*opening)]
            closes[inside[-1]] = caption[slice(*closing)] + closes[inside[-1]]
    text = ""
    for (_, word, gap), before, after in zip(tokens, opens, closes, strict=True):
        text = (text.rstrip() if before.endswith(" ") else text) + before + word + after + gap
    return text
