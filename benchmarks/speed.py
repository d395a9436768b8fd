"""Time training and search beside their peers. docs/performance.md describes the workload.

python benchmarks/speed.py --json
"""

import argparse
import importlib.util
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import peers
import torch
from workload import Work, Workload

from captioner.runtime.devices import choose_device, using_tf32
from captioner.runtime.memory import keep_freed_memory

if TYPE_CHECKING:
    from detectors import Bench


class Task(NamedTuple):
    prepare: Callable[[torch.device, list[str]], Work]
    needs: tuple[str, ...] = ()
    # The only kind of device that it is for.
    only_on: str | None = None
    # Whether it takes the settings in capitals, and not the others.
    is_detectors: bool = False


def _detector_task(prepare: Callable[["Bench"], Work]) -> Task:
    def with_bench(device: torch.device, settings: list[str]) -> Work:
        from detectors import Bench

        return prepare(Bench(device, [part for each in settings for part in each.split("=", 1)]))

    return Task(with_bench, ("detectron2",), is_detectors=True)


# Our model as CTranslate2 can run it: one view, and no dictionaries.
PLAIN = ["model.uft=false", "model.intervention=none", "model.words=onehot", "model.norm=post"]
TASKS = {
    "xe_step": Task(lambda *a: Workload("released", *a).xe()),
    "scst_step": Task(lambda *a: Workload("released", *a).scst()),
    "beam3": Task(lambda *a: Workload("released", *a).search()),
    "beam3_int8": Task(lambda *a: Workload("released", *a).search(int8=True), only_on="cpu"),
    "beam3_early_stop": Task(lambda *a: Workload("released", *a).search(real_lengths=True)),
    "scst_step_early_stop": Task(lambda *a: Workload("released", *a).scst(real_lengths=True)),
    "plain_beam3_int8": Task(
        lambda device, more: Workload("released", device, [*PLAIN, *more]).search(int8=True),
        only_on="cpu",
    ),
    "paper_glove_xe_step": Task(lambda *a: Workload("ablations/ciic_glove", *a).xe()),
    "paper_xe_step": Task(lambda *a: Workload("paper", *a).xe()),
    "paper_scst_step": Task(lambda *a: Workload("paper", *a).scst()),
    "paper_beam3": Task(lambda *a: Workload("paper", *a).search()),
    "paper_validation": Task(lambda *a: Workload("paper", *a).validation(), only_on="cuda"),
    "textbook_xe_step": Task(lambda device, _: peers.textbook(device, "xe")),
    "textbook_scst_step": Task(lambda device, _: peers.textbook(device, "scst")),
    "textbook_beam3": Task(lambda device, _: peers.textbook(device, "search")),
    "transformers_beam3": Task(
        lambda device, _: peers.transformers_search(device), ("transformers",)
    ),
    "ctranslate2_beam3": Task(
        lambda device, _: peers.ctranslate2_search(device, "float32"),
        ("ctranslate2", "transformers"),
    ),
    "ctranslate2_beam3_int8": Task(
        lambda device, _: peers.ctranslate2_search(device, "int8"), ("ctranslate2", "transformers")
    ),
    "regions": _detector_task(lambda bench: bench.one_photo(stock=False)),
    "stock_detectron2": _detector_task(lambda bench: bench.one_photo(stock=True)),
    "detector_step": _detector_task(lambda bench: bench.step(stock=False)),
    "stock_detector_step": _detector_task(lambda bench: bench.step(stock=True)),
    "dictionary": _detector_task(lambda bench: bench.dictionary()),
    "iod_extraction": _detector_task(lambda bench: bench.iod_extraction()),
    "primary_extraction": _detector_task(lambda bench: bench.primary_extraction()),
    "reward": Task(lambda *_: peers.reward(ours=True)),
    "pycocoevalcap_reward": Task(lambda *_: peers.reward(ours=False), ("pycocoevalcap",)),
    "help": Task(
        lambda *_: lambda: subprocess.check_output([sys.executable, "-m", "ciic", "--help"])
    ),
    "matrix_product": Task(lambda device, _: peers.matrix_products(device)[0]),
}
_PEERS = ("textbook", "transformers", "ctranslate2", "stock", "pycocoevalcap")
# Each goes through many photos, so one pass warms it up and one is timed.
_LONG = ("dictionary", "iod_extraction", "primary_extraction")
_WARM_UPS, _LEAST_SECONDS = 2, 3.0


def median_seconds(
    work: Work, device: torch.device, repeats: int, warm_ups: int = _WARM_UPS
) -> float:
    """Quick work is repeated more often, to fill a few seconds."""
    times: list[float] = []
    while len(times) < warm_ups + repeats or sum(times[warm_ups:]) < _LEAST_SECONDS:
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_ups:])


def measure(name: str, args: argparse.Namespace, device: torch.device) -> dict[str, float]:
    torch.set_num_threads(args.threads)
    if not name.startswith(_PEERS):
        # As our commands do.
        keep_freed_memory()
    if name == "matrix_product":
        seconds = min(
            median_seconds(w, device, args.repeats) for w in peers.matrix_products(device)
        )
        return {"ceiling_gflops": round(2 * peers.CEILING_SIDE**3 / seconds / 1e9)}
    task = TASKS[name]
    settings = [s for s in args.settings if s.partition("=")[0].isupper() == task.is_detectors]
    if name in _LONG:
        from detectors import photo_count

        seconds = median_seconds(task.prepare(device, settings), device, repeats=1, warm_ups=1)
        return {f"{name}_photos_per_s": float(f"{photo_count(device) / seconds:.3g}")}
    # For the peers too.
    with using_tf32("tf32=true" in args.settings):
        seconds = median_seconds(task.prepare(device, settings), device, args.repeats)
    figures = {f"{name}_s": float(f"{seconds:.3g}")}
    if name.endswith("_step"):
        # macOS counts bytes, and Linux kibibytes.
        unit = 1 if sys.platform == "darwin" else 1024
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
        # Reserved, since what a graph uses does not count as allocated.
        peak = torch.cuda.max_memory_reserved(device) if device.type == "cuda" else peak
        figures[f"{name.removesuffix('_step')}_peak_gb"] = round(peak / 1e9, 2)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print only JSON on standard output")
    parser.add_argument("--only", help=f"a comma-separated list of: {', '.join(TASKS)}")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--one", choices=TASKS, help=argparse.SUPPRESS)
    parser.add_argument(
        "settings",
        nargs="*",
        metavar="key=value",
        help="as in precision=float32 or IOD.COMPILE=True",
    )
    args = parser.parse_args()
    device = choose_device(args.device)
    if args.one:
        print(json.dumps(measure(args.one, args, device)))
        return
    names = args.only.split(",") if args.only else list(TASKS)
    if unknown := set(names) - TASKS.keys():
        parser.error(f"no task {', '.join(sorted(unknown))}")
    report: dict[str, object] = {
        "device": str(device),
        "threads": args.threads,
        "torch": torch.__version__,
    }
    skipped = []
    for name in names:
        task = TASKS[name]
        suits_device = task.only_on in (None, device.type)
        if not (suits_device and all(map(importlib.util.find_spec, task.needs))):
            skipped.append(name)
            continue
        # A process each, so that none inherits another's memory or allocator settings.
        output = subprocess.check_output([sys.executable, __file__, *sys.argv[1:], "--one", name])
        report |= (figures := json.loads(output.splitlines()[-1]))
        for key, value in figures.items():
            print(f"{key:<28}{value:>8}", file=sys.stderr if args.json else sys.stdout, flush=True)
    if args.json:
        print(json.dumps(report | {"skipped": skipped}, indent=1))
    elif skipped:
        print(f"Skipped here: {', '.join(skipped)}")


if __name__ == "__main__":
    main()
