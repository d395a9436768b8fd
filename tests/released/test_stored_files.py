"""What a release stored still opens, gives the same captions, and trains on."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ciic
from captioner.checkpoint import Checkpoint
from captioner.data.store import FeatureStore
from captioner.storage.digests import file_digest
from captioner.training import objectives
from ciic.cleaning.decisions import Decisions
from ciic.formats.annotations import read_captions
from ciic.formats.results import read_results
from ciic.judges.calibration import Calibration
from ciic.runs.folder import RunFolder
from ciic.runs.loading import stored_names
from ciic.views.detector import DetectorView
from ciic.views.photos import load_photo
from tests.encoders import require_parser, save_detector

HERE = Path(__file__).parent
RELEASES = {path.parent.name: path.parent for path in sorted(HERE.glob("*/expected.json"))}


@pytest.fixture(params=RELEASES)
def release(request):
    return RELEASES[request.param]


@pytest.fixture
def expected(release, tmp_path, monkeypatch):
    """What the release recorded. The working folder gets a copy of its `run` and `study`."""
    monkeypatch.chdir(shutil.copytree(release, tmp_path / "copy"))
    return json.loads((release / "expected.json").read_text())


def test_a_releases_records_stay_under_a_megabyte(release):
    assert sum(path.stat().st_size for path in release.rglob("*") if path.is_file()) < 1_000_000


def test_photos_get_the_recorded_captions(expected):
    model = ciic.load("run", device="cpu")
    assert len({caption for caption, _ in expected["captions"].values()}) > 9
    for name, (caption, score) in expected["captions"].items():
        (found,) = model.alternatives(f"run/scenes/images/{name}", 1)
        assert found == (caption, pytest.approx(score, abs=0.02))


def test_stored_features_get_the_recorded_captions(expected, cli):
    options = ["--split", "all", "--device", "cpu", "--out", "all.json"]
    assert cli("predict", "--model", "run", *options).status == 0
    results, images = read_results("all.json"), read_captions("run/scenes/karpathy.json")
    captions = {name: caption for name, (caption, _) in expected["captions"].items()}
    assert {image.file: results[image.id] for image in images} == captions


def test_the_detector_gives_the_stored_regions(expected):
    view, store = (
        DetectorView.load(Path("run/detector"), "cpu"),
        FeatureStore("run/features/iod.h5"),
    )
    assert view.provenance == store.provenance
    for image in read_captions("run/scenes/karpathy.json"):
        (found,) = view([load_photo(f"run/scenes/images/{image.file}")])
        stored = store.regions(image.id)
        np.testing.assert_allclose(found.features, stored.features, rtol=0.01, atol=0.01)
        np.testing.assert_allclose(found.boxes, stored.boxes, atol=0.01)


def test_fit_again_trains_nothing_and_gives_the_same_scores(expected, release, cli):
    done, before = cli(*expected["fit"], "--json"), (release / "run/metrics.json").read_text()
    assert done.json["scores"] == pytest.approx(json.loads(before)["scores"])
    for path in release.rglob("*"):
        if path.suffix in (".h5", ".pt", ".pth"):
            assert path.read_bytes() == path.relative_to(release).read_bytes(), path


def test_both_stages_train_on_as_they_did_in_the_release(expected, release, cli, monkeypatch):
    def with_dropout(self, model, batch, _, plain=objectives.SelfCritical._result):
        def forward(images, tokens):
            return model.train()(replace(images, encoded=None), tokens)

        return plain(self, model, batch, forward)

    # The releases scored SCST's candidates so. All else must give their step.
    monkeypatch.setattr(objectives.SelfCritical, "_result", with_dropout)
    for stage in ("scst", "xe"):
        longer = [expected["longer"]["scst"], expected["longer"][stage]]
        assert cli(*expected["fit"], *longer).status == 0
        old, new = (
            Checkpoint.load(r / f"run/captioner/{stage}/last.pt") for r in (release, Path())
        )
        pairs = zip(old.model.parameters(), new.model.parameters(), strict=True)
        distance = sum((a - b).square().sum().item() for a, b in pairs)
        moved = {"step": new.step, "distance": distance}
        assert moved == pytest.approx(expected["trained on"][stage], rel=0.01)


def test_the_run_is_audited_and_reported_from_its_own_records(expected, cli):
    for photo in cli("audit", "--model", "run", "--json").json["photos"]:
        assert photo["caption"] == expected["captions"][photo["file"]][0]
    assert cli("report", "--model", "run", "--out", "page.html").status == 0
    page = Path("page.html").read_text()
    assert page.count("data:image/jpeg") == 2
    assert "XE loss" in page


def test_a_study_is_scored_from_its_result_file(expected, cli):
    scores = cli(*expected["study"], "--json").json["variants"]
    assert scores["base"] == pytest.approx(expected["study scores"]["base"])
    assert not Path("study/work/runs").exists()


with_exports = pytest.mark.parametrize(
    "release", [path for path in RELEASES.values() if (path / "model.safetensors").exists()]
)


@with_exports
@pytest.mark.parametrize("model", ["run", "model.safetensors"])
def test_a_run_and_its_exported_file_give_the_recorded_rows(expected, model):
    # A file that was exported without the training captions has no consensus.
    rows = expected["rows"] if model == "run" else expected.get("exported rows", expected["rows"])
    found = ciic.load(model, device="cpu").describe(f"run/scenes/images/{n}" for n in rows)
    assert found == [pytest.approx(row, abs=0.002) for row in rows.values()]


@with_exports
def test_a_job_goes_on(expected, release, cli):
    done = cli(*expected["job"], "run/scenes/images", "--json").json
    assert (done["earlier"], done["new"]) == (5, 7)
    old, new = (Path(folder, "job.csv").read_text().splitlines() for folder in (release, "."))
    assert [line.rpartition(",")[0] for line in new[: len(old)]] == old


@pytest.mark.parametrize("name", ["d25f426", "9df3954"])
def test_a_jobs_rows_follow_photos_that_swapped_names_in_a_moved_folder(
    name, cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(HERE / name, tmp_path / "moved"))
    before = read_results("job.csv")
    one, other = (Path(file) for file in list(before)[:2])
    one.rename("spare"), other.rename(one), Path("spare").rename(other)
    job = json.loads(Path("expected.json").read_text())["job"]
    assert cli(*job, one, other, "--json").json["new"] == 0
    after = read_results("job.csv")
    assert after[str(other)] == before[str(one)] != after[str(one)] == before[str(other)]


def test_a_runs_nouns_open(tmp_path):
    shutil.copy(HERE / "d25f426/names.pt", tmp_path)
    names = stored_names(RunFolder(tmp_path))
    assert [names.entries[k].name for k in names.lineage(names.said("two mugs")[0])] == [
        "mug",
        "cup",
    ]
    assert names.counts.tolist() == [3, 1]


def test_a_download_from_the_first_review_page_is_applied(tmp_path):
    require_parser()
    file = HERE / "d25f426/reviewed.jsonl"
    rows = list(map(json.loads, file.read_text().splitlines()))
    results, photos = (
        {row["file"]: row["original"] for row in rows},
        HERE / "d25f426/run/scenes/images",
    )
    found = ciic.correct(
        results, photos, reviewed=file, detector=save_detector(tmp_path), threshold=1
    )
    assert found["captions"] == {row["file"]: row["caption"] for row in rows} != results


def test_a_reviews_decisions_and_a_calibration_open():
    decisions = Decisions(HERE / "9df3954/job.csv.review.jsonl")
    photos = sorted((HERE / "9df3954/run/scenes/images").iterdir())[:3]
    edited, dropped, undone = (
        decisions.get(decisions.key(file_digest(photo), "renamed.png", "A cup and a piano."))
        for photo in photos
    )
    assert (edited.caption, edited.dropped, edited.rejected) == ("A cup.", False, (6,))
    assert dropped.dropped
    assert undone is None
    calibration = Calibration.load(HERE / "9df3954/calibration.json")
    assert (calibration.chance("object", {"judge": 2}), calibration.share) == (0.5, 0.75)
