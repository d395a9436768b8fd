"""Running a study: train the missing trials, then write the summary, the table and the plot."""

from collections.abc import Sequence
from typing import Any

from captioner.metrics.tally import Tally
from captioner.storage.locks import lock_folder
from captioner.storage.writing import write_json, write_text

from ..runs.detector.source import require_detectron2
from .design import Design, Trial
from .display import plot, tables
from .regions import Pair, choose_boxes, compare_regions
from .results import read_result
from .statistics import measure, summarise
from .trials import run_all
from .variants import Variant


def run_study(
    design: Design,
    variants: Sequence[Variant],
    seeds: Sequence[int],
    *,
    jobs: int = 1,
    pairs: Sequence[Pair] = (),
) -> dict[str, Any]:
    """What `ciic study --json` prints. With `pairs` of classes, it compares region features too."""

    def read(run: Trial) -> list[Tally]:
        return read_result(design.result(run), design.settings(run), design.subject, design.split)

    # Seed by seed, so that a study cut short can still compare all its variants.
    runs = [Trial(variant, seed) for seed in seeds for variant in variants]
    for run in runs:
        design.captioner(run)
    folder, regions = design.scores, {}
    with lock_folder(design.work):
        # So that a study's folder can be committed.
        write_text(design.work / ".gitignore", "*\n")
        done = {run: read(run) for run in runs if design.result(run).exists()}
        if pairs:
            require_detectron2("--pairs")
            design.subject.prepare()
            # Before any training, because it refuses a class with too few boxes.
            boxes = choose_boxes(design, pairs)
        if missing := [run for run in runs if run not in done]:
            run_all(design, missing, jobs)
            done |= {run: read(run) for run in missing}
        if pairs:
            regions["regions"] = compare_regions(design, pairs, boxes)
        measured = {v.name: measure([done[Trial(v, seed)] for seed in seeds]) for v in variants}
        scope = {"split": design.split, "stage": design.stage, "seeds": list(seeds)}
        summary = summarise(measured) | scope | regions
        write_json(folder / "summary.json", summary)
        write_text(folder / "table.md", tables(summary, design.subject, "markdown"))
        plot(summary, design.subject.headline, folder / "plot.png")
    return summary
