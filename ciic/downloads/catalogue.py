"""What `ciic download` can fetch, and from where."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from captioner.metrics.chair_original import AUTHORS_LIST
from captioner.metrics.spice import CORENLP_JARS

from .archive import unpack
from .transfer import fetch


@dataclass(frozen=True)
class Source:
    url: str
    # Empty where none is published. A zip is then checked by its length and its members' CRCs.
    checksum: str = ""
    # For a zip: patterns of the members to keep, and the start of their names to leave off.
    members: tuple[str, ...] = ()
    strip: str = ""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


_CORENLP = "stanford-corenlp-full-2015-12-09"

# COCO's own host name has no certificate, so this is its bucket's.
_COCO = "https://s3.amazonaws.com/images.cocodataset.org"


def _coco(path: str, md5: str, *members: str) -> Source:
    return Source(f"{_COCO}/{path}.zip", f"md5:{md5}", members)


SOURCES = {
    "coco-annotations": [
        Source(
            "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip",
            "sha256:4cfd70132527b80933105e5829dc9034eaab9573482e2e680abbab6130244817",
            ("dataset_coco.json",),
        ),
        _coco(
            "annotations/annotations_trainval2014",
            "0a379cfc70b0e71301e0f377548639bd",
            *("annotations/captions_*.json", "annotations/instances_*.json"),
        ),
    ],
    "coco-test": [
        _coco(
            "annotations/image_info_test2014",
            "25304cbbafb2117fb801c0f7218fdbba",
            "annotations/image_info_test2014.json",
        ),
        _coco("zips/test2014", "04127eef689ceac55e3a572c2c92f264", "test2014/*.jpg"),
    ],
    "glove": [
        Source(
            "https://nlp.stanford.edu/data/glove.6B.zip",
            "md5:056ea991adb4740ac6bf1b6d9b50408b",
            ("glove.6B.300d.txt",),
        )
    ],
    "chair": [
        Source(
            "https://raw.githubusercontent.com/LisaAnne/Hallucination/"
            f"6e4d33c4bedf6dfcd24c61bf527f40714717be47/data/{AUTHORS_LIST}",
            "sha256:b685537b36fe21b791c87151b96a991ceb582edff19f3da204dcc7a7905502f2",
        )
    ],
    "spice": [
        Source(
            f"https://nlp.stanford.edu/software/{_CORENLP}.zip",
            members=tuple(f"{_CORENLP}/{name}" for name in CORENLP_JARS),
            strip=f"{_CORENLP}/",
        )
    ],
}
SOURCES["coco"] = [
    *SOURCES["coco-annotations"],
    _coco("zips/train2014", "0da8c0bd3d6becc4dcb32757491aca88", "train2014/*.jpg"),
    _coco("zips/val2014", "a3d79f5ed8d289b7a7554ce06a5782b3", "val2014/*.jpg"),
]


def download(sources: Sequence[Source], folder: Path, mirror: str | None = None) -> None:
    """Fetch and unpack what `folder` lacks. `mirror` serves the same files under one address."""
    folder.mkdir(parents=True, exist_ok=True)
    for source in sources:
        target, done = folder / source.name, folder / f".{source.name}.unpacked"
        kept = (any(folder.glob(pattern.removeprefix(source.strip))) for pattern in source.members)
        if done.exists() and all(kept):
            continue
        done.unlink(missing_ok=True)
        # A zip that the user put there stays.
        ours = folder / f".{source.name}.fetched"
        if source.members and not target.exists():
            ours.touch()
        url = f"{mirror.rstrip('/')}/{source.name}" if mirror else source.url
        fetch(url, target, source.checksum)
        if source.members:
            unpack(target, source.members, folder, source.strip)
            done.touch()
            if ours.exists():
                target.unlink()
                ours.unlink()
