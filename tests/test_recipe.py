"""The commands of docs/paper.md, in their order, with only sizes and paths changed."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from captioner.data.annotations import read_captions
from ciic.evaluation import submission
from tests.support import ROOT, save_json

CAPTIONER = ["model.width=16", "model.heads=2", "model.ffn_width=16", "model.encoder_layers=1"]
CAPTIONER += ["model.decoder_layers=1", "data.min_count=1", "decode.max_words=4", "xe.max_steps=1"]
CAPTIONER += ["scst.max_steps=1"]
DETECTOR = (
    "MODEL.RESNETS.DEPTH 50 MODEL.RESNETS.RES2_OUT_CHANNELS 32 MODEL.RESNETS.WIDTH_PER_GROUP 32"
)
DETECTOR += " MODEL.FPN.OUT_CHANNELS 8 MODEL.ROI_BOX_HEAD.FC_DIM 8 MODEL.RPN.POST_NMS_TOPK_TEST 8"
DETECTOR += (
    " INPUT.MIN_SIZE_TRAIN (32,) INPUT.MIN_SIZE_TEST 32 SOLVER.IMS_PER_BATCH 1 SOLVER.MAX_ITER 2"
)
SCRIPTS = {"train_iod.py": "train-iod", "extract_features.py": "extract", "train.py": "train"}
# The shell expands the loops and variables, and these print each command in place of running it.
SHELL = """set -f
say() { printf '%s\\t' "$@"; echo; }
ciic() { say "$@"; }
python() { say "$@"; }
make() { :; }
"""


def commands(*sections):
    page = re.split(r"(?m)^## ", (ROOT / "docs/paper.md").read_text())
    texts = [next(part for part in page if part.startswith(f"{title}\n")) for title in sections]
    script = "".join(re.search(r"(?s)```sh\n(.*?)```", text)[1] for text in texts)
    lines = subprocess.check_output(["bash", "-c", SHELL + script], text=True).splitlines()
    return [line.split("\t")[:-1] for line in lines]


@pytest.fixture
def coco(scenes, tmp_path, monkeypatch):
    """What the page's downloads would bring, from a dozen scenes."""
    monkeypatch.chdir(tmp_path)
    content, folder = json.loads(scenes.karpathy.read_text()), Path("datasets/coco")
    images = [*content["images"][:6], *content["images"][-9:-3]]
    boxes, names = json.loads(scenes.instances.read_text()), {}
    (folder / "annotations").mkdir(parents=True)
    for number, image in enumerate([*images, dict(images[0]), dict(images[1])], 1):
        part = "val2014" if number <= len(images) else "test2014"
        (folder / part).mkdir(exist_ok=True)
        name = f"COCO_{part}_{number:012}.png"
        shutil.copy(scenes.images / image["filename"], folder / part / name)
        names.setdefault(part, []).append(
            {"id": number, "file_name": name, "was": image["filename"]}
        )
        image |= {"filepath": part, "filename": name, "cocoid": number}
    new = {each["was"]: each for each in names["val2014"]}
    kept = {i["id"]: i | new[i["file_name"]] for i in boxes["images"] if i["file_name"] in new}
    boxes["images"] = list(kept.values())
    boxes["annotations"] = [
        box | {"image_id": kept[box["image_id"]]["id"]}
        for box in boxes["annotations"]
        if box["image_id"] in kept
    ]
    said = [{"image_id": i["cocoid"], "caption": i["sentences"][0]["raw"]} for i in images]
    save_json(folder / "dataset_coco.json", {"images": images, "dataset": "coco"})
    save_json(folder / "annotations/instances_val2014.json", boxes)
    save_json(
        folder / "annotations/captions_val2014.json",
        {"images": names["val2014"], "annotations": said},
    )
    save_json(folder / "annotations/image_info_test2014.json", {"images": names["test2014"]})
    words = {
        w
        for i in read_captions(folder / "dataset_coco.json")
        for c in i.tokenized
        for w in c.split()
    }
    monkeypatch.setattr(submission, "IMAGES", {part: len(each) for part, each in names.items()})
    Path("datasets/glove").mkdir()
    rows = (f"{word} {' '.join(map(str, np.random.rand(4)))}\n" for word in sorted(words))
    Path("datasets/glove/glove.6B.300d.txt").write_text("".join(rows))
    Path("synonyms.txt").write_text("".join(f"{each['name']}\n" for each in boxes["categories"]))
    return folder


@pytest.mark.skipif(sys.platform == "win32", reason="the page is written for a POSIX shell")
def test_the_recipe_runs_as_written_and_its_models_caption_and_export(coco, cli):
    sections = "Data", "The detector and the features", "Table 1", "Tables 2 and 4", "Table 3"
    ran = []
    for name, *words in commands(*sections, "Using a trained row"):
        name = SCRIPTS.get(Path(name).name, name)
        words = [str(p) for w in words for p in (sorted(Path().glob(w)) if "*" in w else [w])]
        # The jars are tested elsewhere.
        words = [re.sub("meteor,|spice,", "", word) for word in words]
        words = [str(next(coco.glob("test2014/*"))) if w == "photo.jpg" else w for w in words]
        if name == "train-iod":
            words += [*DETECTOR.split(), "MODEL.WEIGHTS", ""]
        elif name == "extract" and "--model" not in words:
            words += ["primary.backbone=edges", "primary.size=32", "primary.grid=2"]
        elif name == "evaluate":
            words += ["--chair-synonyms", "synonyms.txt", "--resamples", "0"]
        if name != "download":
            done = cli(name, *words, *CAPTIONER * (name == "train"))
            assert done.status == 0, (name, words, done.err)
            assert "ciic fit" not in done.err
            ran.append(name)
    assert (ran.count("train"), ran[-2:]) == (11, ["caption", "export"])
    assert len(zipfile.ZipFile("upload.zip").namelist()) == 2
    photo = next(coco.glob("test2014/*"))
    moved = Path("output").rename("moved")
    for model in (moved / "base", moved / "ciic_glove/xe/best.pt", "ciic_glove.safetensors"):
        assert cli("caption", "--model", model, photo).out.startswith(f"{photo}\t")
    assert cli("predict", "--model", moved / "uft", "--out", "again.json").status == 0
    assert Path("again.json").read_text() == Path("table1/uft.json").read_text()
