"""Does `iod_tiny` reach the same AP with a GPU's batched training as with detectron2's own?

python benchmarks/batched_detector.py OUT      # it goes on where it stopped

Both run on the CPU, on generated scenes.
"""

import json
import sys
from pathlib import Path
from unittest import mock

from ciic.runs.detector.data import register_data
from ciic.runs.detector.training import train
from ciic.scenes import SceneFiles, write_scenes
from ciic.views.detector import load_config

SEEDS = (1, 2, 3)


def main(out: Path) -> None:
    scenes, found = SceneFiles.under(out / "scenes"), {}
    if not scenes.instances.exists():
        write_scenes(out / "scenes", {"train": 1000, "val": 300, "test": 2})
    data = ["DATA.CAPTIONS", scenes.karpathy, "DATA.IMAGES", scenes.images]
    data += ["DATA.INSTANCES", scenes.instances, "MODEL.DEVICE", "cpu"]
    for way in ("detectron2", "batched"):
        for seed in SEEDS:
            own = ["SEED", seed, "OUTPUT_DIR", out / f"{way}-{seed}"]
            register_data(cfg := load_config("iod_tiny", list(map(str, [*data, *own]))))
            with mock.patch("iod.speed.suits", return_value=way == "batched"):
                stages = train(cfg)
            found[f"{way}, seed {seed}"] = {k: round(v["AP"] or 0, 1) for k, v in stages.items()}
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
