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
from typing import NamedTuple

import peers
import torch
from workload import Work, Workload

from captioner.runtime.devices import choose_device, using_tf32
from captioner.runtime.memory import keep_freed_memory


class Task(NamedTuple):
    prepare: Callable[[torch.device, list[str]], Work]
    needs: tuple[str, ...] = ()
    # The only kind of device that it is for.
    only_on: str | None = None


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
    "regions": Task(lambda device, _: peers.detector(device, stock=False), ("detectron2",)),
    "stock_detectron2": Task(lambda device, _: peers.detector(device, stock=True), ("detectron2",)),
    "reward": Task(lambda *_: peers.reward(ours=True)),
    "pycocoevalcap_reward": Task(lambda *_: peers.reward(ours=False), ("pycocoevalcap",)),
    "help": Task(
        lambda *_: lambda: subprocess.check_output([sys.executable, "-m", "ciic", "--help"])
    ),
    "matrix_product": Task(lambda device, _: peers.matrix_products(device)[0]),
}
_PEERS = ("textbook", "transformers", "ctranslate2", "stock", "pycocoevalcap")
_WARM_UPS, _LEAST_SECONDS = 2, 3.0


def median_seconds(work: Work, device: torch.device, repeats: int) -> float:
    """Quick work is repeated more often, to fill a few seconds."""
    times: list[float] = []
    while len(times) < _WARM_UPS + repeats or sum(times[_WARM_UPS:]) < _LEAST_SECONDS:
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return statistics.median(times[_WARM_UPS:])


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
    # For the peers too.
    with using_tf32("tf32=true" in args.settings):
        seconds = median_seconds(TASKS[name].prepare(device, args.settings), device, args.repeats)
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
    parser.add_argument("settings", nargs="*", metavar="key=value", help="as in precision=bfloat16")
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
