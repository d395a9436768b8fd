"""A caption's record as the pages show it."""

import difflib
import re
import unicodedata
from collections.abc import Iterator

from .checking import Record, corrected
from .claims.segments import changed
from .decisions import Decision


def card_of(record: Record, threshold: float, decision: Decision | None) -> Record:
    rejected = decision.rejected if decision else ()
    changes = [
        {
            "start": each["start"],
            "rejected": each["start"] in rejected,
            "doubts": each["doubts"],
            "pieces": list(difference(each["before"], each["after"])),
        }
        for each in record.get("changes", ())
    ]
    return {
        "file": record.get("file") or str(record.get("image_id", "")),
        "original": record["caption"],
        "probability": record.get("probability"),
        "trouble": record.get("error") or record.get("problem"),
        "pieces": list(_pieces(record, threshold)),
        "changes": changes,
        "result": decision.caption if decision else corrected(record["caption"], record),
        "state": state_of(record, decision),
    }


def proposal(record: Record, rejected: tuple[int, ...]) -> str:
    taken = [each for each in record.get("changes", ()) if each["start"] not in rejected]
    text: str = record["caption"]
    return changed(unicodedata.normalize("NFC", text), taken) if taken else text


def state_of(record: Record, decision: Decision | None) -> str:
    if decision is None or decision.dropped:
        return "dropped" if decision else "not reviewed"
    if decision.caption == decision.original:
        return "kept as it was"
    return "accepted" if decision.caption == proposal(record, decision.rejected) else "edited"


def tokens(text: str) -> list[str]:
    return re.findall(r"\s*\w+|\s*[^\w\s]|\s+", text)


def difference(before: str, after: str) -> Iterator[tuple[str, str]]:
    """Runs of words, each with "del", "ins" or "span" for those that stay."""
    old, new = tokens(before), tokens(after)
    first, second = ([token.strip().lower() for token in each] for each in (old, new))
    matcher = difflib.SequenceMatcher(None, first, second, autojunk=False)
    for tag, a, b, c, d in matcher.get_opcodes():
        runs = [("span", old[a:b])] if tag == "equal" else [("del", old[a:b]), ("ins", new[c:d])]
        yield from ((kind, "".join(run)) for kind, run in runs if run)


def _pieces(record: Record, threshold: float) -> Iterator[Record]:
    """The caption in runs. A claim's has its least probability, and its object's box."""
    text = unicodedata.normalize("NFC", record["caption"])
    claims = [e for e in (*record["objects"], *record["claims"]) if e["probability"] is not None]
    words = [each for each in claims if each.get("kind") != "sentence"]
    starts = [s for each in words if each["probability"] < threshold for s, _ in each["spans"]]
    # A whole sentence is marked only if it is doubtful and no word in it is.
    sentences = [
        each
        for each in claims
        if each not in words
        and each["probability"] < threshold
        and not any(k in range(*each["spans"][0]) for k in starts)
    ]
    boxes, place = {each["name"]: each["box"] for each in record["objects"]}, 0
    spans = ((*span, each) for each in (*sentences, *words) for span in each["spans"])
    for start, end, claim in sorted(spans, key=lambda each: (each[0], each[2]["probability"])):
        if start >= place:
            box = boxes.get(claim["name"])
            yield {"text": text[place:start]}
            yield {
                "text": text[start:end],
                "probability": claim["probability"],
                "doubted": claim["probability"] < threshold,
                "box": box
                and [edge / side for edge, side in zip(box, 2 * record["size"], strict=True)],
            }
            place = end
    yield {"text": text[place:]}
