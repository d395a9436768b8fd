"""`ciic audit`: the removals, the ranking, and models whose reasons are known."""

import json
import shutil
import weakref

import numpy as np
import pytest
import torch

import ciic
from captioner.checkpoint import Checkpoint
from captioner.data.store import Provenance, Regions
from captioner.data.store_writer import StoreWriter
from captioner.data.vocabulary import Vocabulary
from ciic.auditing import run_audit
from ciic.auditing.barred import Barred
from ciic.auditing.objects import Object, blank, detected_objects, drop
from ciic.auditing.pairs import add_training_counts, rank_pairs
from ciic.auditing.words import Auditor
from ciic.cli import main
from ciic.formats import annotations
from ciic.formats.annotations import read_captions
from ciic.formats.instances import read_instances
from ciic.objects.finder import MentionFinder
from ciic.runs.loading import load_checkpoint
from ciic.scenes.planted import KINDS, PlantedConfig, write_planted
from tests.browser import HOSTILE, PHONE
from tests.support import save_json

TABLE, FORK = Object("table", (0.1, 0.1, 0.9, 0.9)), Object("fork", (0.4, 0.4, 0.6, 0.6))


def test_blanking_takes_the_surrounding_colour_and_spares_smaller_objects():
    photo = np.full((50, 100, 3), 200, np.uint8)
    photo[5:45, 10:90], photo[20:30, 40:60] = 100, 0
    assert np.unique(blank(photo, [TABLE, FORK], [1])).tolist() == [100, 200]
    no_table = blank(photo, [TABLE, FORK], [0])
    assert np.unique(no_table).tolist() == [0, 200]
    assert (no_table == 0).sum() == (photo == 0).sum()
    assert np.unique(blank(photo, [TABLE, FORK], [0, 1])).tolist() == [200]
    assert len(np.unique(blank(photo, [Object("all", (-1, -1, 2, 2))], [0]))) == 1


def test_dropping_takes_an_objects_regions_and_never_leaves_none():
    places, features = np.array([TABLE.box, FORK.box, (0, 0, 0.02, 0.02)]), np.arange(1, 4)[:, None]
    assert drop(features, places, [TABLE, FORK], [0]).tolist() == [[2], [3]]
    assert drop(features[1:2], places[1:2], [TABLE, FORK], [1]).tolist() == [[0]]


def test_only_sure_and_distinct_detections_are_objects():
    boxes = np.array([[0, 0, 50, 50], [2, 0, 50, 50], [60, 0, 90, 25], [60, 30, 90, 50]], "f")
    regions = Regions(
        boxes, boxes, (100, 50), np.array([0.9, 0.8, 0.5, 0.1]), np.array([0, 1, 1, 0])
    )
    found = detected_objects(regions, ["cake", "fork"])
    assert found == [("cake", (0, 0, 0.5, 1)), ("fork", (0.6, 0, 0.9, 0.5))]


def test_a_batch_of_the_audit_does_not_hold_its_photos(cli, fitted, monkeypatch):
    seen, held, photo_case = [], [], run_audit.photo_case

    def counting(networks, file, pixels, known):
        seen.append(weakref.ref(pixels))
        held.append(sum(each() is not None for each in seen))
        return photo_case(networks, file, pixels, known)

    monkeypatch.setattr(run_audit, "photo_case", counting)
    assert cli("audit", "--model", fitted.run).status == 0
    assert len(held) == 6
    assert max(held) <= 2


def test_a_flag_needs_a_steady_effect_in_enough_photos():
    effects = {
        "steady": [0.5, 0.6] * 3,
        "few": [0.9] * 4,
        "noisy": [1, 1, 0, 0, 0],
        "no": [0.1] * 9,
    }
    photos = [
        {
            "file": f"{context}{k}",
            "words": [
                {
                    "word": "fork",
                    "without_object": None if k == 4 else {},
                    "without_context": [{"class": context, "effect": effect}],
                }
            ],
        }
        for context, values in effects.items()
        for k, effect in enumerate(values)
    ]
    pairs = rank_pairs([*photos, {"file": "x", "error": "unreadable"}])
    assert [(p["context"], p["flagged"], p["because"], p["photos"]) for p in pairs] == [
        ("steady", True, 6, 6),
        ("few", False, 4, 4),
        ("noisy", False, 2, 5),
    ]
    assert (pairs[0]["absent"], pairs[0]["examples"][0]) == (1, "steady4")


def test_a_pair_that_training_contradicts_is_a_misreading(scenes):
    pairs = [
        {"word": "fork", "context": context, "flagged": True, "effect": effect, "photos": 9}
        for context, effect in (("spoon", 0.9), ("cake", 0.5))
    ]
    add_training_counts(pairs, read_captions(scenes.karpathy), read_instances(scenes.instances))
    assert [(p["context"], p["flagged"], p["misread"]) for p in pairs] == [
        ("cake", True, False),
        ("spoon", False, True),
    ]


def train_on_stored_scenes(folder, strength, *, sees_answer):
    """Each object is one region, whose feature tells its class and, if so asked, the answer."""
    config = PlantedConfig(strength=strength, train=120, val_pairs=1, test_pairs=36)
    files = write_planted(folder, config)
    instances, truths = (
        read_instances(files.instances),
        json.loads((folder / "truth.json").read_text()),
    )
    names = [
        *instances.class_names,
        *(a for kind in KINDS.values() for a in kind.answers),
        "utensil",
    ]
    writer = StoreWriter(folder / "primary.h5", Provenance("p", "classes"))
    for i, image in instances.match(read_captions(files.karpathy)).items():
        shown = [names[box.label] for box in image.boxes]
        hidden = "utensil" if shown[0] in ("fork", "spoon") else shown[0]
        shown[0] = truths[image.file]["answer"] if sees_answer else hidden
        boxes = np.array([(x, y, x + w, y + h) for (x, y, w, h), *_ in image.boxes])
        features = 3 * np.eye(len(names))[[names.index(name) for name in shown]]
        writer.add(i, Regions(features, boxes, image.size))
    writer.finish()
    settings = [
        *(f"data.captions={files.karpathy}", f"data.instances={files.instances}", "data.iod=null"),
        *(f"data.primary={folder / 'primary.h5'}", f"out={folder / 'model'}", "model.uft=false"),
        *("model.intervention=none", "model.width=32", "xe.epochs=30", "xe.lr=0.01"),
    ]
    assert main(["train", "--config", "planted", "--stage", "xe", *settings]) == 0
    return ["audit", "--model", folder / "model", "--words", "flying,standing"]


def test_a_model_that_cannot_see_the_answer_is_caught_guessing_from_context(cli, browser, tmp_path):
    audit = train_on_stored_scenes(tmp_path, 1.0, sees_answer=False)
    summary = cli(*audit, "--json", "--html", tmp_path / "audit.html").json
    planted = {p for k in KINDS.values() for p in zip(k.answers, k.contexts, strict=True)}
    flagged = [pair for pair in summary["pairs"] if pair["flagged"]]
    assert summary["removed_from"] == "features"
    # Where two things always come together, a model may read either off the other.
    reverse = {("kite", "bird"), ("clock", "bird")}
    assert {(pair["word"], pair["context"]) for pair in flagged} <= planted | reverse
    # Without its context, a word that is the model's default guess stays.
    assert len(flagged) >= len(KINDS)
    assert flagged[0]["training"] == {"photos": 120, "word": 20, "context": 20, "both": 20}
    says = f"{flagged[0]['word']} because of {flagged[0]['context']}"
    assert cli(*audit).out.splitlines()[1].startswith(says)
    browser.open(tmp_path / "audit.html", PHONE)
    assert browser.texts("#pairs .flagged td")[0] == says
    assert browser.fits()


def test_a_model_that_reads_the_answer_is_not_flagged(cli, tmp_path):
    summary = cli(*train_on_stored_scenes(tmp_path, 0.5, sees_answer=True), "--json").json
    assert not [pair for pair in summary["pairs"] if pair["flagged"]]
    reasons = [word["rests_on"] for photo in summary["photos"] for word in photo["words"]]
    assert reasons.count("object") > 0.5 * len(reasons) > 100


def test_photos_are_audited_alike_by_command_and_in_python(cli, browser, fitted, tmp_path):
    photo, bad = tmp_path / f"{HOSTILE}.png", tmp_path / "bad.png"
    shutil.copy(fitted.scenes.images / "test_00000.png", photo)
    bad.write_text("no photo")
    images = [
        {"id": k, "file_name": f.name, "width": 128, "height": 128}
        for k, f in enumerate((photo, bad))
    ]
    boxes = [{"image_id": 0, "category_id": 1, "bbox": [8, 16, 64, 64]}]
    instances = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": HOSTILE}]}
    model, page = ciic.load(fitted.run), tmp_path / "audit.html"
    word = model.caption(photo).split()[0]
    options = ["--instances", save_json(tmp_path / "i.json", instances), "--words", word]
    done = cli("audit", "--model", fitted.run, photo, bad, *options, "--json", "--html", page)
    ours, failed = done.json["photos"]
    assert done.status == 1
    assert "not a photo" in failed["error"]
    assert ours["caption"] == model.caption(photo)
    first = ours["words"][0]
    assert first["probability"] != first["without_context"][0]["probability"]
    theirs = model.audit(photo, objects={HOSTILE: [[8, 16, 72, 80]]}, words=[word])
    assert (theirs["objects"], theirs["words"][0]) == (ours["objects"], first)
    assert model.audit(photo)["caption"] == ours["caption"]
    with pytest.raises(ciic.InputError, match="boxes of 'cake'"):
        model.audit(photo, objects={"cake": [8, 16, 72, 80]})
    browser.open(page, PHONE)
    assert browser.texts(".box span") == [HOSTILE]
    assert not browser.all("script, [onerror]")
    assert browser.fits()


def test_the_page_of_a_folder_holds_all_that_is_printed(cli, browser, fitted, tmp_path):
    for photo in fitted.scenes.images.glob("test_*"):
        shutil.copy(photo, tmp_path)
    (tmp_path / "z.jpg").write_text("no photo")
    done = cli("audit", "--model", fitted.run, tmp_path, "--html", tmp_path / "page.html")
    browser.open(tmp_path / "page.html")
    assert "pairs, in 6 photos" in done.out
    assert "pairs, in 6 photos" in browser.one("body").text
    assert (len(browser.all("#pairs")), len(browser.all("h3"))) == (1, 7)
    assert "not a photo" in browser.texts("h3")[-1]


def test_a_run_finds_its_own_data_and_says_what_it_lacks(cli, fitted, tmp_path):
    for more, source in (([], "photos"), (["--stored"], "features")):
        summary = cli("audit", "--model", fitted.run, "--limit", 2, *more, "--json").json
        assert (summary["removed_from"], len(summary["photos"])) == (source, 2)
    run = shutil.copytree(fitted.run, tmp_path / "run")
    saved = json.loads((run / "data.json").read_text())
    for change, message in [
        ({"instances": "gone.json"}, "Give --instances"),
        ({"captions": 5}, "data.json"),
        ({"version": 2}, "newer"),
    ]:
        save_json(run / "data.json", saved | change)
        done = cli("audit", "--model", run)
        assert (done.status, message in done.err) == (2, True), done.err


@pytest.mark.parametrize(
    "command", [["audit", "--limit", 1], ["audit", "--stored"], ["report", "--out", "page.html"]]
)
def test_the_checkpoint_and_the_captions_are_read_once(cli, fitted, tmp_path, monkeypatch, command):
    read, load, parse = [], Checkpoint.load, annotations.read_caption_file
    monkeypatch.setattr(Checkpoint, "load", lambda path: read.append(path.name) or load(path))
    monkeypatch.setattr(
        annotations, "read_caption_file", lambda p, *more: read.append(p.name) or parse(p, *more)
    )
    monkeypatch.chdir(tmp_path)
    assert cli(*command, "--model", fitted.run).status == 0
    assert read == ["best.pt", "karpathy.json"]


@pytest.mark.parametrize(
    ("name", "barred", "free"),
    [
        ("hot dog", ["a hot dog", "hot dogs"], ["a dog", "a hot", "dog"]),
        ("dog", ["a dog", "dog", "a puppy"], ["a hot dog", "hot dogs"]),
        ("dining table", ["a table", "a tables", "a desk"], ["a dog"]),
    ],
)
def test_a_class_is_barred_in_all_its_words_and_no_others(fitted, name, barred, free):
    auditor = Auditor(load_checkpoint(fitted.run))
    words = Vocabulary(["a", "hot", "dog", "dogs", "puppy", "table", "tables", "desk"])
    auditor.checkpoint.vocabulary = words
    naming = auditor._naming(MentionFinder(["dog", "hot dog", "dining table"]), name)
    bars = Barred.of([{}, naming], len(words))
    for text in barred + free:
        *said, last = words.encode(text)
        bars.apply(scores := torch.zeros(2, 1, len(words)), torch.tensor([[said]] * 2).long())
        assert scores[:, 0, last].isinf().tolist() == [False, text in barred], text
