"""Running a study: train the missing trials, then write the summary, the table and the plot."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from captioner.errors import InputError
from captioner.storage.locks import lock_folder
from captioner.storage.writing import write_json, write_text

from ..runs.detector.source import require_detectron2
from ..scores.tables import latex_document
from .design import Design, Trial
from .display import plot, tables
from .java_scores import available_metrics
from .paper_tables import paper_tables
from .regions import Pair, choose_boxes, compare_regions
from .results import Result, read_result
from .statistics import means, measure, summarise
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

    def read(run: Trial) -> Result:
        settings, defaults = design.settings(run), design.typed_settings(run)
        return read_result(design.result(run), settings, defaults, design.subject, design.split)

    # Seed by seed, so that a study cut short can still compare all its variants.
    runs = [Trial(variant, seed) for seed in seeds for variant in variants]
    for run in runs:
        design.captioner(run)
    folder, regions = design.scores, {}
    with lock_folder(design.work):
        # So that a study's folder can be committed.
        write_text(design.work / ".gitignore", "*\n")
        done = {run: read(run) for run in runs if design.result(run).exists()}
        _require_one_kind(design, runs, done)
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
        results = {v.name: [done[Trial(v, seed)] for seed in seeds] for v in variants}
        measured = {name: measure([r.tallies for r in each]) for name, each in results.items()}
        effects = {name: means([r.effects for r in each]) for name, each in results.items()}
        scope = {"split": design.subject.scope(design.split), "stage": design.stage}
        summary = summarise(measured) | scope | {"seeds": list(seeds), "effects": effects} | regions
        write_json(folder / "summary.json", summary)
        write_text(folder / "table.md", tables(summary, design.subject, "markdown"))
        write_text(
            folder / "table.tex", latex_document(tables(summary, design.subject, "booktabs"))
        )
        plot(summary, design.subject, folder / "plot.png")
    return summary


def run_paper_study(
    design: Design,
    variants: Mapping[str, Sequence[Variant]],
    seeds: Sequence[int],
    *,
    jobs: int = 1,
    pairs: Sequence[Pair] = (),
) -> dict[str, dict[str, Any]]:
    """`run_study` for each stage's variants, with the paper's tables. Returns it by stage."""
    design.subject.java_metrics = available_metrics()
    designs = {stage: replace(design, stage=stage, _configs={}) for stage in variants}
    for stage, each in designs.items():
        # So that SCST's settings are not refused only after the days of XE.
        for variant in variants[stage]:
            each.captioner(Trial(variant, seeds[0]))
    summaries = {}
    for stage, each in designs.items():
        summaries[stage] = run_study(each, variants[stage], seeds, jobs=jobs, pairs=pairs)
        found, folder = paper_tables(summaries), design.out / design.subject.scope(design.split)
        write_text(folder / "paper.md", "\n".join(table.render("markdown") for table in found))
        latex = "\n".join(table.render("booktabs") for table in found)
        write_text(folder / "paper.tex", latex_document(latex))
        pairs = ()
    return summaries


def _require_one_kind(design: Design, runs: Sequence[Trial], done: Mapping[Trial, Result]) -> None:
    """An earlier release's study is scored again, but takes no new models beside its own."""
    intervening = [run for run in runs if design.captioner(run).data.iod]
    old = [run for run in intervening if run in done and done[run].is_of_idle_parts]
    if old and len(old) < len(intervening):
        raise InputError(
            f"{design.result(old[0])}: comes from a release whose Z and D2 hardly learned, so it "
            "cannot be compared with new models. Choose another --out."
        )
