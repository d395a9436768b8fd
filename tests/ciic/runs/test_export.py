"""`ciic export`, `ciic clean` and `ciic fit --from`."""

import gc
import json
import shutil

import pytest
import safetensors
import torch
from safetensors.torch import load_file, save_file

import ciic
from captioner.checkpoint import Checkpoint
from captioner.runtime.processes import Group
from ciic.cli import main
from ciic.formats.annotations import read_splits
from ciic.grounded.adapting import adapt
from tests.encoders import save_encoder
from tests.support import QUICK_CAPTIONER, save_json


@pytest.fixture(scope="module")
def exported(fitted, tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "model.safetensors"
    assert main(["export", "--model", str(fitted.run), "--out", str(path)]) == 0
    return path


def photos_of(fitted):
    return sorted(fitted.scenes.images.glob("test_*"))


def test_the_file_alone_gives_the_runs_rows_and_names_no_path(exported, fitted):
    photos = photos_of(fitted)
    assert ciic.load(exported).describe(photos) == ciic.load(fitted.run).describe(photos)
    for folder in (fitted.run.parent.parent, fitted.scenes.images.parent.parent):
        assert str(folder).encode() not in exported.read_bytes()
    assert not [name for name in load_file(exported) if "optimizer" in name]


def test_a_local_encoder_travels_in_the_file_and_captions_only_on_request(
    cli, scenes, tmp_path, caplog
):
    run, folder, out = tmp_path / "run", tmp_path / "encoder", tmp_path / "m.safetensors"
    save_encoder(folder)
    settings = [f"primary.backbone={folder}", "primary.grid=2", "decode.consensus=both"]
    model = ciic.fit(
        scenes.karpathy,
        scenes.images,
        out=run,
        preset="tiny",
        overrides=[*QUICK_CAPTIONER, *settings],
    )
    photos = sorted(scenes.images.glob("test_*"))
    expected, by_samples = model.describe(photos), model.caption(photos, consensus="samples")
    assert cli("export", "--model", run, "--out", out, "--with-captions").status == 0
    assert "whoever gets it can read them" in caplog.text
    assert cli("export", "--model", run, "--out", tmp_path / "n.safetensors").status == 0
    for name, more in (("changed", []), ("same", ["--with-captions"])):
        assert cli("export", "--model", run, "--hub", "--out", tmp_path / name, *more).status == 0
        assert ("CIDEr" in (tmp_path / name / "README.md").read_text()) == (name == "same")
    del model
    gc.collect()
    for gone in (run, folder):
        shutil.rmtree(gone)
    assert ciic.load(out).describe(photos) == expected
    assert str(tmp_path).encode() not in out.read_bytes()
    assert not len(load_file(tmp_path / "n.safetensors")["captioner/precedents/words"])
    assert ciic.load(tmp_path / "n.safetensors").caption(photos) == by_samples
    with pytest.raises(ciic.InputError, match="was exported without"):
        ciic.load(tmp_path / "n.safetensors").caption(photos, consensus="both")


def test_a_cut_foreign_newer_or_damaged_file_is_refused(exported, tmp_path):
    with safetensors.safe_open(exported, "pt") as file:
        metadata, tensors, path = file.metadata(), load_file(exported), tmp_path / "m.safetensors"
    wrong = tensors | {"captioner/weights/decoder.output.bias": torch.zeros(1)}
    for write, message in [
        (lambda: path.write_bytes(exported.read_bytes()[:-9]), "cut off"),
        (lambda: path.write_bytes(b""), "cut off"),
        (lambda: save_file({"a": torch.zeros(1)}, path), "not a ciic-model file"),
        (lambda: save_file(tensors, path, metadata | {"version": "2"}), "version 2 is newer"),
        (lambda: save_file(wrong, path, metadata), "damaged"),
    ]:
        write()
        with pytest.raises(ciic.InputError, match=message):
            ciic.load(path)


def test_a_cleaned_run_is_small_and_gives_the_same_rows(cli, fitted, tmp_path):
    def size():
        return sum(path.stat().st_size for path in run.rglob("*"))

    run = shutil.copytree(fitted.run, tmp_path / "run")
    before = size()
    (run / "unfinished").touch()
    assert cli("clean", run).status == cli("clean", tmp_path).status == 2
    (run / "unfinished").unlink()
    assert (cli("clean", run, "--dry-run").status, size()) == (0, before)
    assert cli("clean", run).status == 0
    assert size() < before / 3
    assert ciic.load(run).describe(photos_of(fitted)) == ciic.load(fitted.run).describe(
        photos_of(fitted)
    )


@pytest.fixture
def renamed(scenes, tmp_path):
    """The scenes' captions, after two words that the model lacks."""
    data = json.loads(scenes.karpathy.read_text())
    for image in data["images"]:
        image["sentences"] = [
            {"raw": f"Our BMW sees {each['raw'].lower()}"} for each in image["sentences"]
        ]
    return save_json(tmp_path / "new.json", data)


def test_fine_tuning_learns_new_words_and_reports_the_change(
    cli, exported, renamed, scenes, fitted, tmp_path
):
    command = ["fit", "--captions", renamed, "--images", scenes.images, "--out", tmp_path / "new"]
    command += ["xe.lr=0.003", "xe.epochs=30", "--json", "--from"]
    metrics = cli(*command, exported).json
    results = json.loads((tmp_path / "new" / "results.json").read_text())
    assert {each["caption"][:12] for each in results} == {"our BMW sees"}
    assert metrics["change"]["CIDEr"]["b"] == metrics["scores"]["CIDEr"]
    assert metrics["change"]["CIDEr"]["a"] == metrics["before"]["scores"]["CIDEr"]
    assert (
        ciic.load(tmp_path / "new")
        .describe(photos_of(fitted)[0])["text"]
        .startswith("Our BMW sees")
    )
    assert cli(*command, exported).json == metrics
    assert "did not begin from" in cli(*command, fitted.run).err
    assert "the networks are that model's" in cli(*command, exported, "model.width=64").err


def test_old_words_keep_their_weights_and_d1_follows_the_data(fitted, renamed):
    old = Checkpoint.load(fitted.run / "captioner/xe/best.pt")
    train = read_splits(renamed)["train"][:5]
    new, known = adapt(old, train, Group(torch.device("cpu"))), len(old.vocabulary)
    assert new.vocabulary.tokens[:known] == old.vocabulary.tokens
    assert {"our", "bmw", "sees"} == set(new.vocabulary.tokens[known:])
    before, after = old.model.state_dict(), new.model.state_dict()
    differing = [k for k in before if not after[k][: len(before[k])].equal(before[k])]
    assert differing == ["decoder.dictionaries.0.entries"]
