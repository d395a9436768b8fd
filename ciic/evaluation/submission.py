"""The zip that the COCO captioning test server takes."""

import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from captioner.data.results import as_records, is_integer
from captioner.errors import InputError, listing
from captioner.storage.writing import Target, atomic_write

from ..formats.annotations import read_images
from ..formats.results import read_results

IMAGES = {"val2014": 40_504, "test2014": 40_775}


def write_submission(
    out: Target, name: str, results: Mapping[str, Path], image_lists: Mapping[str, Path | None]
) -> None:
    """`results` has a file for each split of IMAGES, and `image_lists` may have COCO's own."""
    # The server cuts file names at underscores.
    if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9-]{0,63}", name):
        raise InputError(f"The name {name!r} must be at most 64 letters, digits and hyphens.")
    captions = {split: _checked(split, results[split], image_lists.get(split)) for split in IMAGES}
    if both := sorted(captions["val2014"].keys() & captions["test2014"].keys()):
        raise InputError(
            f"{results['val2014']} and {results['test2014']}: both have the ids {listing(both)}, "
            "but COCO's splits share none. Caption each split's own images."
        )
    with atomic_write(out) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as zip_:
        for split, found in captions.items():
            zip_.writestr(f"captions_{split}_{name}_results.json", json.dumps(as_records(found)))


def _checked(split: str, path: Path, image_list: Path | None) -> dict[str, str]:
    images = read_images(image_list) if image_list else []
    results = read_results(path, images)

    def refuse(ids: list[str], cause: str, remedy: str) -> None:
        if ids:
            raise InputError(f"{path}: {cause}: {listing(ids)}. {remedy}")

    remedy = f"Caption the images of COCO's own {split} list."
    refuse([i for i in results if not is_integer(i)], "ids that are not integers", remedy)
    if images:
        wanted = {image.id for image in images}
        refuse([i for i in results if i not in wanted], f"ids that {image_list} lacks", remedy)
        refuse(sorted(wanted - results.keys()), f"no caption for ids of {image_list}", remedy)
    if len(results) != IMAGES[split]:
        raise InputError(
            f"{path}: has {len(results):,} images, and {split} has {IMAGES[split]:,}. {remedy}"
        )
    refuse([i for i, text in results.items() if not text.strip()], "empty captions", "Fill them.")
    # The server scores with pycocoevalcap's tokenizer, where a line break shifts later captions.
    return {image_id: " ".join(text.split()) for image_id, text in results.items()}
