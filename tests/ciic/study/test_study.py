"""`ciic study`, its result files and its statistics."""

import json
import shutil

import numpy as np
import pytest
import torch
from scipy import stats

from captioner.checkpoint import Checkpoint
from captioner.data.batches import Batches, Targets, Views
from captioner.metrics.tally import ratio
from captioner.training.objectives import CrossEntropy
from ciic.cli import main
from ciic.formats.annotations import read_splits
from ciic.grounded.additions import additions
from ciic.study import trials
from ciic.study.display import tables
from ciic.study.regions import separability
from ciic.study.statistics import measure, summarise
from ciic.study.subjects import Dataset
from tests.support import ROOT, save_json

SMALL = ["SOLVER.MAX_ITER=4", "xe.epochs=1", "decode.max_words=6", "model.width=16"]
SCENES = [
    "--data",
    "scenes",
    "scenes.train=18",
    "scenes.val_pairs=3",
    "scenes.test_pairs=6",
    *SMALL,
]
VARIANTS = "base,ciic,plain-detector,random-dictionaries,grounded,grounded+decode.beam_size=1"
ALL = ["study", *SCENES, "--variants", VARIANTS, "--seeds", "1"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    assert main([*ALL, "--out", str(out), "--pairs", "person:bird"]) == 0
    return out


@pytest.fixture
def moved(study, tmp_path):
    """The study as it is committed: without its work."""
    return shutil.copytree(study, tmp_path / "moved", ignore=shutil.ignore_patterns("work"))


def model_of(study, variant):
    return Checkpoint.load(study / "work/runs" / variant / "seed-1/captioner/xe/best.pt")


def test_variants_differ_as_named_and_share_their_stages(study):
    base, ciic, plain, noise, grounded = (model_of(study, v) for v in VARIANTS.split(",")[:5])
    assert list(base.views) == ["primary"]
    assert not base.model.decoder.dictionaries
    assert "StandardROIHeads" in plain.views["iod"].description
    assert plain.views["iod"] != ciic.views["iod"] == grounded.views["iod"]
    assert not torch.equal(*(each.model.decoder.dictionaries[0].entries for each in (ciic, noise)))
    assert additions(ciic).classifier is None
    assert additions(grounded).classifier is not None
    assert len(list(study.glob("work/runs/*"))) == 5
    plain_stages = study.glob("work/shared/*/detector/plain/detector.pth")
    assert len({path.read_bytes() for path in plain_stages}) == 1
    assert {"regions.png", "plot.png"} <= {path.name for path in study.rglob("*.png")}
    assert json.loads((study / "regions.json").read_text())["person:bird"]["boxes"]["bird"] >= 6


def test_a_study_goes_on_from_its_result_files_alone(cli, study, moved):
    summary = cli(*ALL, "--out", moved, "--json").json
    assert not (moved / "work/runs").exists()
    assert summary["variants"] == json.loads((study / "test/summary.json").read_text())["variants"]
    before = (moved / "test/results/base.seed-1.json").read_bytes()
    more = cli("study", *SCENES, "--variants", "base", "--seeds", "1,2", "--out", moved, "--json")
    assert [path.name for path in moved.glob("work/runs/*/*")] == ["seed-2"]
    assert (moved / "test/results/base.seed-1.json").read_bytes() == before
    assert len(more.json["by_seed"]["base"]["ShortcutRate"]) == 2


def test_results_say_what_each_part_does_and_the_inert_control_has_none(cli, study, tmp_path):
    out = shutil.copytree(study, tmp_path / "study", symlinks=True)
    arms = ["--variants", "base,ciic,inert", "--seeds", 1, "--out", out, "--json"]
    found = cli("study", *SCENES, *arms).json["effects"]
    saved = json.loads((out / "test/results/ciic.seed-1.json").read_text())["effects"]
    assert (found["base"], found["ciic"]) == ({}, saved)
    assert min(saved[f"{part}/share"] for part in ("Z", "D1", "D2")) > 0
    assert "Z/share" not in found["inert"]
    assert found["inert"]["D1/share"] == found["inert"]["D2/share"] == 0
    assert "% of logits" in (out / "test/table.md").read_text()


def test_an_earlier_releases_results_open_but_are_not_mixed_with_new_models(cli, moved):
    path = moved / "test/results/ciic.seed-1.json"
    old = {key: value for key, value in json.loads(path.read_text()).items() if key != "effects"}
    save_json(path, old | {"version": 1})
    arguments = ["study", *SCENES, "--out", moved, "--variants"]
    assert cli(*arguments, "base,ciic", "--seeds", 1).status == 0
    for variants, seeds in (("ciic", "1,2"), ("ciic,grounded", 1)):
        done = cli(*arguments, variants, "--seeds", seeds)
        assert (done.status, f"{path}: comes from a release" in done.err) == (2, True)


def test_scores_are_counted_from_the_outcomes(cli, moved):
    path = moved / "test/results/base.seed-1.json"
    outputs = {"matched": "TTTTRN", "swapped": "RTBRNT"}
    save_json(path, json.loads(path.read_text()) | {"outputs": outputs})
    scores = cli(*ALL, "--out", moved, "--json").json["variants"]["base"]
    expected = {"ShortcutRate": 2 / 6, "SwappedAccuracy": 2 / 6, "MatchedAccuracy": 4 / 6}
    expected |= {"ShortcutRate (object)": 1, "ShortcutRate (attribute)": 0}
    assert {name: scores[name] / 100 for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "more", "message"),
    [
        ({}, ["xe.lr=0.1"], "xe.lr changed"),
        ({}, ["scenes.strength=0.5"], "scenes.strength changed"),
        ({"version": 3}, [], "newer"),
        ({"settings": {}}, [], "the data changed"),
        ({"outputs": {"matched": "T", "swapped": "T"}}, [], "lacks the outcomes"),
        ({"outputs": {"matched": 1}}, [], "not all text"),
        ({"losses": [1.0], "words": [3]}, [], "a loss for each image"),
        ({"effects": {"Z/share": "much"}}, [], "could not convert"),
    ],
)
def test_a_result_of_another_study_or_a_damaged_one_is_refused(cli, moved, change, more, message):
    path = moved / "test/results/base.seed-1.json"
    before = save_json(path, json.loads(path.read_text()) | change).read_bytes()
    done = cli(*ALL, "--out", moved, *more)
    assert done.status == 2
    assert str(path) in done.err
    assert message in done.err
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--variants", "best"], "No variant 'best'"),
        (["--variants", "base+out=../x"], "plain value"),
        (["--variants", "base+xe.lrr=1"], "no setting 'xe.lrr'"),
        (["--variants", "base-glove"], "Set data.glove"),
        (["--seeds", "one"], "--seeds takes"),
        (["--only", "ids.txt"], "draws its own"),
        (["--pairs", "cake"], "--pairs takes"),
        (["--data", "nowhere"], "nowhere: holds no karpathy.json"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(cli, tmp_path, arguments, message):
    done = cli("study", "--data", "scenes", "--out", tmp_path, *arguments)
    assert (done.status, message in done.err) == (2, True), done.err
    assert not (tmp_path / "work/scenes").exists()


def test_a_dataset_is_studied_in_several_processes_and_scored_as_evaluate_does(
    cli, scenes, tmp_path
):
    data = ["--data", scenes.images.parent, "--preset", "tiny", *SMALL[1:]]
    runs = ["--variants", "base", "--seeds", "1,2", "--jobs", 2]
    summary = cli("study", *data, *runs, "--out", tmp_path, "--json").json
    results = tmp_path / "results.json"
    assert (
        cli("predict", "--model", tmp_path / "work/runs/base/seed-2", "--out", results).status == 0
    )
    files = ["--references", scenes.karpathy, "--instances", scenes.instances]
    for name, value in (
        cli("evaluate", "--results", results, *files, "--json").json["scores"].items()
    ):
        assert summary["by_seed"]["base"][name][1] == pytest.approx(value)

    # A part of the split is scored by the same models, with each photo's own loss.
    test = read_splits(scenes.karpathy)["test"]
    (listed := tmp_path / "few.txt").write_text(f"{test[4].id}\n{test[1].file}\n")
    part = cli("study", *data, *runs[:4], "--out", tmp_path, "--only", listed, "--json")
    assert part.err.count("already trained") == 2
    checkpoint = Checkpoint.load(tmp_path / "work/runs/base/seed-2/captioner/xe/best.pt")
    few = [test[1], test[4]]
    targets = Targets(few, checkpoint.vocabulary, checkpoint.config.data.max_words)
    batches = Batches(few, Views(checkpoint.config), targets)
    first, both = (CrossEntropy()(checkpoint.model, batches[k]).loss.item() for k in ([0], [0, 1]))
    saved = json.loads((tmp_path / "test-few/results/base.seed-2.json").read_text())
    assert saved["losses"][0] / saved["words"][0] == pytest.approx(first, abs=1e-3)
    assert part.json["by_seed"]["base"]["Loss"][1] == pytest.approx(100 * both, abs=0.01)
    listed.write_text(read_splits(scenes.karpathy)["train"][0].id)
    done = cli("study", *data, *runs, "--out", tmp_path, "--only", listed)
    assert (done.status, "not in the test split" in done.err) == (2, True)


def test_the_committed_study_of_scenes_gives_its_committed_table(cli, tmp_path):
    source = ROOT / "benchmarks/study/scenes/test"
    shutil.copytree(source / "results", tmp_path / "test/results")
    assert len(list(source.glob("results/*.seed-[123].json"))) == 24
    assert cli("study", "--data", "scenes", "--out", tmp_path).status == 0
    assert (tmp_path / "test/table.md").read_text() == (source / "table.md").read_text()


def test_an_interval_is_students_over_seeds_and_the_bootstraps_over_images():
    by_seed = measure([[ratio("x", np.full(50, value))] for value in (0.4, 0.5, 0.6)])["x"]
    assert by_seed.interval() == pytest.approx(stats.t.interval(0.95, 2, 50, 10 / np.sqrt(3)))
    halves = [[ratio("x", np.arange(400) % 2)]] * 3
    assert measure(halves)["x"].interval() == pytest.approx((45.1, 54.9), abs=0.4)
    paired = summarise({"a": measure(halves), "b": measure(halves)})["differences"]["b"]["a"]["x"]
    assert paired == {"difference": 0, "interval": (0, 0)}


def test_separability_tells_apart_from_mixed_and_ignores_boxes_of_one_photo():
    random, first = np.random.default_rng(0), np.arange(200) < 100
    # Each photo has two nearly equal boxes.
    photos, noise = np.arange(200) // 2, random.normal(size=(100, 8)).repeat(2, axis=0)
    apart = noise + 20 * np.eye(8)[first.astype(int)]
    scores = separability({"plain": noise, "interventional": apart}, first, photos)
    assert scores["Neighbour"]["interventional"] == 100
    assert 35 < scores["Neighbour"]["plain"] < 65
    assert abs(scores["Silhouette"]["plain"]) < 5 < scores["Silhouette"]["interval"][0]


def test_a_variant_gets_its_own_primary_view(cli, tmp_path):
    variants = ["base", "base+primary.grid=2"]
    arguments = [
        "study",
        *SCENES[:5],
        *SMALL[1:],
        "primary.grid=3",
        "--seeds",
        1,
        "--out",
        tmp_path,
    ]
    assert cli(*arguments, "--variants", ",".join(variants)).status == 0
    for variant, grid in zip(variants, (3, 2), strict=True):
        assert f"{grid} x {grid} cells" in model_of(tmp_path, variant).views["primary"].description
        result = json.loads((tmp_path / f"test/results/{variant}.seed-1.json").read_text())
        assert result["settings"]["primary.grid"] == grid


def test_a_study_needs_no_symbolic_links(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError("A required privilege is not held by the client")

    monkeypatch.setattr(type(tmp_path), "symlink_to", refuse)
    (tmp_path / "store").write_text("features")
    trials._link(tmp_path / "link", tmp_path / "store")
    assert (tmp_path / "link").samefile(tmp_path / "store")


def test_the_control_has_a_plain_detector_and_noise_in_place_of_both_dictionaries(
    cli, study, tmp_path
):
    out, words = tmp_path / "study", model_of(study, "ciic").vocabulary.words
    shutil.copytree(study, out, symlinks=True)
    vectors = torch.randn(len(words), 5, generator=torch.Generator().manual_seed(0))
    lines = [" ".join([w, *map(str, v)]) for w, v in zip(words, vectors.tolist(), strict=True)]
    (tmp_path / "vectors.txt").write_text("\n".join(lines))
    more = [f"data.glove={tmp_path / 'vectors.txt'}", "dictionaries.word_size=null"]
    arms = ["--variants", "control-glove,ciic-glove", "--seeds", 1, "--out", out]
    done = cli("study", *SCENES, *more, *arms)
    assert "Minus ciic-glove" in done.out, done.err
    ciic, control = (model_of(out, name) for name in ("ciic-glove", "control-glove"))
    assert control.views["iod"] == model_of(study, "plain-detector").views["iod"]
    assert torch.equal(*(each.model.decoder.embedding.vectors for each in (ciic, control)))
    assert torch.equal(ciic.model.decoder.dictionaries[1].entries, vectors)
    assert not torch.equal(control.model.decoder.dictionaries[1].entries, vectors)

    (tmp_path / "vectors.txt").write_text("\n".join(lines[1:]))
    other = cli("study", *SCENES, *more, *arms)
    assert (other.status, "the word vectors changed" in other.err) == (2, True)


def test_grounded_takes_ciics_weights_only_where_it_would_train_to_them(cli, scenes, tmp_path):
    data = ["--data", scenes.images.parent, "--preset", "tiny", "--stage", "scst", "--seeds", 1]
    check_alone = [*SMALL, "scst.epochs=1", "xe.swap=0", "xe.closeup=0", "xe.backdoor=0"]
    settings = [*data, *check_alone, "scst.absent_penalty=0", "scst.present_bonus=0"]

    def weights(variant, stage):
        path = tmp_path / "work/runs" / variant / "seed-1/captioner" / stage / "best.pt"
        return torch.nn.utils.parameters_to_vector(Checkpoint.load(path).model.parameters())

    # The second has no `ciic` of its name, and so trains.
    alone, penalised = "grounded+xe.accumulate=1", "scst.absent_penalty=5"
    variants = f"grounded,ciic,{alone},ciic+{penalised},grounded+{penalised}"
    done = cli("study", *settings, "--variants", variants, "--out", tmp_path)
    assert done.err.count("and takes them") == 2, done.err
    for stage in ("xe", "scst"):
        assert torch.equal(weights("grounded", stage), weights(alone, stage))
    assert not torch.equal(weights("grounded", "xe"), weights("grounded", "scst"))
    assert not torch.equal(weights("grounded", "scst"), weights(f"grounded+{penalised}", "scst"))

    assert "after SCST" in (tmp_path / "test-scst/table.md").read_text()
    assert not (tmp_path / "test").exists()
    other = cli("study", *settings, "scst.lr=0.1", "--variants", "ciic", "--out", tmp_path)
    assert (other.status, "scst.lr changed" in other.err) == (2, True)


def test_the_table_shows_photos_without_a_partner_only_where_there_are_some(scenes):
    subject = Dataset(scenes.images.parent, None, None, None)

    def table(lacking):
        tallies = [ratio(name, np.ones(4)) for name in subject.headline]
        tallies += [ratio("PartnerInvented", lacking * [1, 0, 0, 0], lacking, empty=np.nan)]
        scope = {"split": "test", "stage": "xe", "seeds": [1], "effects": {}}
        return tables(summarise({"ciic": measure([tallies])}) | scope, subject, "text")

    assert table(np.array([1, 1, 0, 0])).split("PartnerInvented")[1].split()[:2] == ["ciic", "50.0"]
    assert "PartnerInvented" not in table(np.zeros(4))
