"""Write the starter's caption file: the photos of configs/starter/, out of all COCO's.

python tools/starter_captions.py datasets/coco/dataset_coco.json runs/starter.json
"""

import json
import sys
from pathlib import Path

IDS = Path(__file__).resolve().parent.parent / "configs" / "starter"


def main(source: Path, out: Path) -> None:
    splits = {
        int(number): split
        for split in ("train", "val", "test")
        for number in (IDS / f"{split}.txt").read_text().split()
    }
    images = json.loads(source.read_bytes())["images"]
    chosen = [i | {"split": splits[i["cocoid"]]} for i in images if i["cocoid"] in splits]
    if len(chosen) < len(splits):
        sys.exit(f"{source}: lacks {len(splits) - len(chosen)} photos. Run `ciic download coco`.")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps({"dataset": "coco", "images": chosen}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
