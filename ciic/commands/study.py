"""Train variants by seeds, and compare them. Run it again, and it goes on where it stopped."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from captioner.errors import InputError

from ..study.variants import DEFAULT, GLOVE, KINDS, Variant
from .options import PRESETS, add_json, add_overrides, print_json, require_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--data",
        required=True,
        metavar="scenes|DIR",
        help="generated scenes, or a folder with karpathy.json, instances.json and images/",
    )
    add("--out", required=True, type=Path, metavar="DIR", help="the study's folder")
    add(
        "--variants",
        metavar="A,B",
        help=f"of {', '.join(KINDS)}; each may end in {GLOVE}, and add settings, as in "
        "grounded+xe.swap=0 "
        f"(default: {','.join(DEFAULT)}; with --preset paper, its rows)",
    )
    add("--seeds", default="1,2,3", metavar="1,2", help="default: %(default)s")
    add("--split", choices=("val", "test"), default="test", help="choose settings on val")
    add("--only", type=Path, metavar="F", help="score only the split's photos that this lists")
    add(
        "--stage",
        choices=("xe", "scst"),
        help="score the models after this stage (default: xe; for the paper's rows, both)",
    )
    add("--pairs", metavar="A:B,C:D", help="also compare these classes' region features (Figure 6)")
    add("--jobs", type=int, default=1, metavar="N", help="captioners trained at once")
    add("--preset", choices=PRESETS, help="default: small for a dataset")
    add("--config", metavar="F", help="a captioner config, in place of the preset's")
    add("--captions", type=Path, metavar="F", help="a dataset's caption file, if named otherwise")
    add("--images", type=Path, metavar="DIR", help="its photos, likewise")
    add("--instances", type=Path, metavar="F", help="its boxes, likewise")
    add_json(parser)
    add_overrides(parser, "xe.epochs=5, scenes.strength=0.5, SOLVER.MAX_ITER=500")


def run(args: argparse.Namespace) -> None:
    variants = _variants(args.variants.split(",") if args.variants else DEFAULT)
    seeds, pairs = _seeds(args.seeds), _pairs(args.pairs) if args.pairs else []
    files = args.captions, args.images, args.instances
    require_count("--jobs", args.jobs, 64)
    if args.data == "scenes" and (any(files) or args.only):
        raise InputError("--data scenes draws its own captions, images, instances and splits.")

    from ..study.design import Design
    from ..study.display import tables
    from ..study.paper_tables import paper_tables, paper_variants
    from ..study.regions import regions_table
    from ..study.run_study import run_paper_study, run_study

    design = Design.of(
        args.data,
        args.out,
        split=args.split,
        stage=args.stage or "xe",
        preset=args.preset,
        config=args.config,
        files=files,
        only=args.only,
        overrides=args.overrides,
    )
    if args.preset == "paper" and args.data != "scenes":
        by_stage = {args.stage or "xe": variants}
        if not args.variants:
            stages = [args.stage] if args.stage else ["xe", "scst"]
            by_stage = {stage: _variants(paper_variants(stage)) for stage in stages}
        summaries = run_paper_study(design, by_stage, seeds, jobs=args.jobs, pairs=pairs)
        first, *later = summaries.values()
        if args.json:
            print_json(first | {"scst": later[0]} if later else first)
            return
        print("\n".join(table.render("text") for table in paper_tables(summaries)))
        print(f"As Markdown and LaTeX: {args.out / first['split']}/paper.md and paper.tex")
        return
    summary = run_study(design, variants, seeds, jobs=args.jobs, pairs=pairs)
    if args.json:
        print_json(summary)
        return
    print(tables(summary, design.subject, "text"))
    if pairs:
        print(regions_table(summary["regions"]).render("text"))
    print(f"All scores, the table and the plot: {design.scores}")


def _variants(names: Iterable[str]) -> list[Variant]:
    return list(dict.fromkeys(map(Variant.parse, names)))


def _seeds(text: str) -> list[int]:
    try:
        return list(dict.fromkeys(int(part) for part in text.split(",")))
    except ValueError as error:
        raise InputError(f"--seeds takes whole numbers, as in 1,2,3, not {text!r}.") from error


def _pairs(text: str) -> list[tuple[str, str]]:
    pairs = [[name.strip() for name in pair.split(":")] for pair in text.split(",")]
    if any(len(pair) != 2 or pair[0] == pair[1] for pair in pairs):
        raise InputError(f"--pairs takes two classes each, as in person:skis, not {text!r}.")
    return [(first, second) for first, second in pairs]
