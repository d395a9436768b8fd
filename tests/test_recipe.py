"""The commands of docs/paper.md and docs/study.md, with only sizes and paths changed."""

import dataclasses
import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from captioner.config import flatten, load_config
from ciic.evaluation import submission
from ciic.formats.annotations import read_captions
from ciic.runs.presets import load_preset
from ciic.study.variants import Variant
from ciic.views.detector import load_config as detector_config
from tests.support import ROOT, python, save_json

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


def commands(*sections, name="paper"):
    page = re.split(r"(?m)^## ", (ROOT / f"docs/{name}.md").read_text())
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
    sections = ["Data", "A first row, without a detector", "The detector and its features"]
    sections += ["Table 1", "Tables 2 and 4", "Table 3"]
    ran, tables = [], []
    for name, *words in commands(*sections, "Using a trained row"):
        name = SCRIPTS.get(Path(name).name, name)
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
            if name == "evaluate":
                tables.append(done.out)
    assert ran.index("evaluate") < ran.index("train-iod")
    rows = re.findall(r"(?m)^ ([a-z_]+) +&", tables[1].replace("\\_", "_"))
    assert rows == [
        row + words for row in ("base", "itd", "uft", "ciic") for words in ("", "_glove")
    ]
    assert (ran.count("train"), ran[-2:]) == (11, ["caption", "export"])
    assert len(zipfile.ZipFile("upload.zip").namelist()) == 2
    photo = next(coco.glob("test2014/*"))
    moved = Path("output").rename("moved")
    for model in (moved / "base", moved / "ciic_glove/xe/best.pt", "ciic_glove.safetensors"):
        assert cli("caption", "--model", model, photo).out.startswith(f"{photo}\t")
    assert cli("predict", "--model", moved / "uft", "--out", "again.json").status == 0
    assert Path("again.json").read_text() == Path("table1/uft.json").read_text()


def test_the_study_of_photos_runs_from_the_download_and_lists_of_ids(coco, cli):
    *_, (tool, ids, *folders), first = commands("Real photos", name="study")
    Path(ids).mkdir(parents=True)
    lists = {"train": "1 2 3 4 5", "boxes": "6", "val": "7 8", "test-unseen": "9 10"}
    lists["test-karpathy"] = "11"
    assert lists.keys() == {path.stem for path in (ROOT / ids).iterdir()}
    for name, text in lists.items():
        Path(ids, f"{name}.txt").write_text(text.replace(" ", "\n"))
    assert python(ROOT / tool, ids, *folders, cwd=".").returncode == 0
    boxes = json.loads(Path(folders[1], "instances.json").read_text())
    assert {box["image_id"] for box in boxes["annotations"]} == set(range(1, 12))
    small = ["--preset", "tiny", "--variants", "base-glove", "--seeds", 1, "primary.grid=2"]
    small += ["data.glove=datasets/glove/glove.6B.300d.txt", *CAPTIONER]
    done = cli(*first, *small)
    assert done.status == 0, done.err
    result = json.loads(Path("runs/study/test-unseen/results/base-glove.seed-1.json").read_text())
    assert set(result["outputs"]) == {"9", "10"}

    Path(ids, "val.txt").write_text("99")
    assert "lacks some" in python(ROOT / tool, ids, *folders, cwd=".").stderr


def test_the_studys_table_of_differences_is_that_of_its_configs_and_its_results():
    own = [word for word in commands("Real photos", name="study")[-1] if "=" in word]
    ours = load_preset("siglip", [*own, *Variant("ciic-glove").overrides], "study_wide")
    captioners = load_config("ablations/ciic_glove"), ours.captioner
    detectors = detector_config("iod_R101"), detector_config(ours.detector, ours.detector_overrides)
    paper, study = (
        {key: json.dumps(value).strip('"') for key, value in flatten(dataclasses.asdict(c) | d)}
        for c, d in zip(captioners, detectors, strict=True)
    )
    rows = re.findall(
        r"(?m)^\| `([\w.]+)` \| (\S+) \| (\S+) \|",
        (ROOT / "docs/study.md").read_text().partition("| Setting |")[2],
    )
    assert rows == [(key, paper[key], study[key]) for key, _, _ in rows]
    listed = {key for key, _, _ in rows}
    path = ROOT / "benchmarks/study/coco-wide/test-unseen/results/ciic-glove.seed-1.json"
    ran = json.loads(path.read_text())["settings"]
    assert ran["detector"].split() == [ours.detector, *ours.detector_overrides]
    for key in ran.keys() & paper.keys():
        assert json.dumps(ran[key]).strip('"') == study[key]
        assert (paper[key] != study[key]) == (key in listed), key
