"""An audit as text and as a page."""

from collections.abc import Sequence

from captioner.storage.writing import Target

from ..report.rendering import thumbnails, write_page
from ..scores.tables import Cell, Table
from .request import Audit
from .words import Record

_PAIRS_SHOWN, _PICTURES = 30, 100


def audited(summary: Record) -> int:
    return sum("error" not in photo for photo in summary["photos"])


def words_table(photo: Record) -> Table:
    rows: list[Sequence[Cell]] = []
    for word in photo["words"]:
        rows.append([word["word"], word["rests_on"], "nothing", *_numbers(word), ""])
        own = word["without_object"]
        if own is None and word["class"]:
            rows.append(["", "", f"{word['class']} (none found)", "", "", ""])
        trials = [{**own, "class": word["class"]}] if own else []
        for trial in trials + word["without_context"]:
            rows.append(["", "", trial["class"], *_numbers(trial), trial["caption"]])
    header = ["Word", "Rests on", "Removed", "Probability", "Chance", "Likeliest caption"]
    return Table(header, rows, labels=len(header))


def _numbers(trial: Record) -> list[str]:
    return [
        "n/a" if trial[key] is None else f"{trial[key]:.2f}" for key in ("probability", "chance")
    ]


def pairs_table(summary: Record) -> Table:
    pairs = summary["pairs"]
    flagged = sum(pair["flagged"] for pair in pairs)
    rows = [
        [
            f"{pair['word']} because of {pair['context']}",
            "yes" if pair["flagged"] else "misread" if pair["misread"] else "no",
            f"{pair['effect']:z.2f}"
            + (" ({:z.2f} to {:z.2f})".format(*pair["interval"]) if pair["interval"] else ""),
            f"{pair['because']} of {pair['photos']}",
            pair["absent"],
            _training(pair["training"]),
            pair["examples"][0],
        ]
        for pair in pairs[: max(_PAIRS_SHOWN, flagged)]
    ]
    how = "blanked in the photos" if summary["removed_from"] == "photos" else "dropped as regions"
    notes = [
        f"Flagged: {flagged} of {len(pairs)} pairs, in {audited(summary)} photos. "
        f"Objects were {how}.",
        "Effect: how much further the word's chance falls without the context than without its "
        f"own object. A flag needs {summary['least_photos']} photos, and a 95% interval over "
        f"{summary['threshold']}.",
        "Photos: those over that threshold, of all with the word and the context. Absent: of "
        "those, the ones without the word's object.",
        "Training: the share of photos whose captions have the word, with and without the context. "
        "If it is rarer with it, the model misreads that object, and the pair is not flagged.",
    ]
    if "note" in summary:
        notes[-1] = f"Misread: the word takes the context's place in the caption. {summary['note']}"
    if model := summary.get("model_labelled"):
        notes.append(f"The objects are model-labelled, by {model}.")
    header = ["Says", "Flagged", "Effect", "Photos", "Absent", "Training", "Example"]
    return Table(header, rows, notes, labels=3)


def _training(counts: Record | None) -> str:
    if counts is None:
        return "n/a"
    parts = (counts["both"], counts["context"])
    others = (counts["word"] - counts["both"], counts["photos"] - counts["context"])
    return " vs ".join(f"{some / of:.0%}" if of else "n/a" for some, of in (parts, others))


def photos_text(summary: Record) -> str:
    parts = [
        Table([photo["file"], photo["caption"]], [], labels=2).render("text")
        + (words_table(photo).render("text") if photo["words"] else "It names no object.\n")
        for photo in summary["photos"]
        if "error" not in photo
    ]
    return "\n".join(parts)


def write_audit(path: Target, name: str, audit: Audit, *, ranked: bool, each_photo: bool) -> None:
    """Without `each_photo`, the page shows only each pair's examples, and the errors."""
    summary, table = audit.summary, pairs_table(audit.summary)
    pairs = summary["pairs"][: len(table.rows)] if ranked else []
    shown = {file for pair in pairs for file in pair["examples"]}
    photos = [p for p in summary["photos"] if each_photo or p["file"] in shown or "error" in p]
    files = [photo["file"] for photo in photos]
    shown.update(files[:_PICTURES])
    pictures = thumbnails([audit.paths.get(f) if f in shown else None for f in files], 320)
    cards = [
        {**photo, "picture": picture, "table": "words" in photo and words_table(photo)}
        for photo, picture in zip(photos, pictures, strict=True)
    ]
    examples = [[files.index(file) for file in pair["examples"]] for pair in pairs]
    write_page(
        path,
        "audit.html",
        title=f"Audit of {name}",
        ranking=table if ranked else None,
        examples=examples,
        cards=cards,
        each_photo=each_photo,
        trained_on=summary.get("trained_on"),
        total=audited(summary),
        errors=len(summary["photos"]) - audited(summary),
    )
