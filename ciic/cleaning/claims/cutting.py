"""Taking claims out of a caption: the least that leaves a whole text, and nothing added."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...diagnostics.grammar import is_broken
from ...objects.words import word_set
from .edits import SUBJECTS, Edit
from .figures import unclaimed
from .parser import Sentence, parse
from .reading import Reading
from .rejoining import words_left
from .segments import Segment, Span

Change = dict[str, Any]
Doubt = Mapping[str, Any]

_REFERRING = word_set("""another both each he her his it its one others she some their them these
    they this those""")


def changes_for(reading: Reading, doubts: Sequence[Doubt]) -> list[Change]:
    """One for each sentence or tag with a doubt, unless it holds protected words that would go."""
    changes: list[Change] = []
    # What the sentences just before were removed for, and whether the last one's list got shorter.
    lost, is_shorter, last_end = set[str](), False, 0
    for segment, sentence, (start, end) in _sentences(reading):
        # Nothing refers back past a heading or a label.
        if re.search(r"[^\W\d]", reading.text[last_end:start]):
            lost, is_shorter = set(), False
        last_end = end
        edit, reasons = Edit(sentence), []
        for doubt in doubts:
            for span in (span for span in doubt["spans"] if start <= span[0] < end):
                reasons.append({key: doubt[key] for key in ("words", "name", "probability")})
                last = [token for token in sentence if segment.places[token.idx] < span[1]][-1]
                edit.remove("sentence" if segment.is_tag else doubt.get("kind", "object"), last)
        is_orphan = not segment.is_tag and _refers_back(sentence, lost, is_shorter=is_shorter)
        if not (reasons or is_orphan):
            lost, is_shorter = set(), False
            continue
        stays = not (is_orphan or edit.is_lost) and _is_whole(edit)
        gone = [t for t in sentence if not stays or edit.words.get(t.i) != t.text]
        if any(a <= segment.places[t.idx] < b for t in gone for a, b in reading.protected) or any(
            (start <= mark.opening[0]) != (mark.closing[1] <= end)
            and mark.opening[0] < end
            and start < mark.closing[1]
            for mark in segment.marks
        ):
            lost, is_shorter = set(), False
            continue
        after = _written(edit, segment, reading.text) if stays else ""
        lost = set() if stays else lost | {reason["name"] for reason in reasons}
        is_shorter = bool(edit.lists)
        change = {"start": start, "end": end, "before": reading.text[start:end], "after": after}
        changes.append(change | {"doubts": list({r["words"]: r for r in reasons}.values())})
    return [change for change in changes if change["after"] != change["before"]]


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


def _is_whole(edit: Edit) -> bool:
    """By a second parse: what had a subject and a verb still has, and nothing is left hanging."""
    text, before = "".join(word + gap for _, word, gap in words_left(edit)), edit.sentence
    words, old = (re.findall(r"\w+", each.lower()) for each in (text, before.text))
    if (
        len(words) < 2
        or (is_broken(words) and not is_broken(old))
        or before.text.rstrip().endswith("?")
    ):
        return False
    # "Others" needs its "some", and "both" its two.
    gone = {token.lower_ for token in before if token.i not in edit.words}
    needy = {"others", "another"} if gone & {"some", "one"} else set()
    needy |= (
        {"some", "each"}
        if any(t.tag_ == "NNS" and t.i not in edit.words for t in before)
        else set()
    )
    needy |= {"both"} if edit.lists else set()
    kept = (t for t in before if t.i in edit.words and t.lower_ in needy)
    if any(t.dep_ != "det" or t.lower_ in ("both", "another") for t in kept):
        return False
    after = next(parse([text]))
    # A hedge or a simile that has lost its first word would become a claim.
    silent = unclaimed(before.doc)
    was_silent = {t.lower_ for t in before if t.i in silent and t.pos_ == "NOUN"}
    was_silent -= {t.lower_ for t in before if t.i not in silent}
    silent = unclaimed(after)
    if any(t.lower_ in was_silent and t.i not in silent for t in after):
        return False
    return _is_clause(after) or not _is_clause(before) or _kept_its_clause(edit)


def _is_clause(tokens: Sentence) -> bool:
    return any(t.dep_ in (*SUBJECTS, "expl") and t.head.pos_ in ("VERB", "AUX") for t in tokens)


def _kept_its_clause(edit: Edit) -> bool:
    """The parser takes the verb of a short "A bear sits" for a noun."""
    root = edit.sentence.root
    return root.i in edit.words and any(
        t.dep_ in SUBJECTS and any(each.i in edit.words for each in (t, *t.conjuncts))
        for t in root.children
    )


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
