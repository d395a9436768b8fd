"""Clean the captions of Parquet shards that hold their photos, with Ray Data.

pip install "ray[data]"
python clean_with_ray.py shards/ clean/ --workers 2

Set RAY_ADDRESS for a cluster. Ray starts a lost worker again, and gives it that batch once more.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import ray

from ciic.batches import Checking


class Cleaning:
    def __init__(self, photo: str, caption: str) -> None:
        self.check, self.caption = Checking(photo=photo, caption=caption), caption

    def __call__(self, table: Any) -> Any:
        """An Arrow table, so that every other column keeps its type."""
        # After torch, which in a conda environment needs a newer C++ library than Arrow loads.
        import pyarrow as pa

        columns = {name: table[name].to_pylist() for name in (self.check.photo, self.caption)}
        place, field = table.schema.get_field_index(self.caption), table.schema.field(self.caption)
        pairs = zip(columns[self.caption], self.check(columns)["corrected"], strict=True)
        captions = [old and new for old, new in pairs]
        return table.set_column(place, field, pa.array(captions, field.type))


def gpu_share(workers: int) -> float:
    """Ray spreads the workers over the GPUs only if each asks for its share of one."""
    gpus = ray.cluster_resources().get("GPU", 0)
    return 1 / math.ceil(workers / gpus) if gpus else 0


def main(args: argparse.Namespace) -> None:
    # Ray would add to what is there. It refuses a folder on another file system itself, below.
    if Path(args.out).exists():
        raise SystemExit(f"{args.out}: exists. Give a new folder.")
    ray.init()
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    ray.data.read_parquet(args.shards).map_batches(
        Cleaning,
        fn_constructor_args=(args.photo, args.caption),
        batch_format="pyarrow",
        batch_size=args.batch_size,
        compute=ray.data.ActorPoolStrategy(size=args.workers),
        # Workers that reserve every core leave none to read the shards, and wait for ever.
        num_cpus=args.cpus,
        num_gpus=gpu_share(args.workers) if args.gpus is None else args.gpus,
    ).write_parquet(args.out, mode="error")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shards")
    parser.add_argument("out")
    parser.add_argument("--photo", default="image", help="the column of photos")
    parser.add_argument("--caption", default="caption", help="the column of captions")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--cpus", type=float, default=0.5, help="for each worker; leave one free")
    parser.add_argument("--gpus", type=float, help="for each worker (default: an even share)")
    parser.add_argument("--batch-size", type=int, default=64)
    main(parser.parse_args())
