"""The shared cases of files as other tools write them, each with its right result."""

import numpy as np
import pytest

from captioner.data.store import FeatureStore
from ciic.formats.instances import read_instances
from ciic.views.photos import load_photo


@pytest.fixture
def case(cli, real_data, monkeypatch):
    def run(name, command=""):
        monkeypatch.chdir(real_data / "cases" / name)
        return cli(*command.split(), "--json") if command else None

    return run


@pytest.mark.parametrize(
    ("name", "results", "references", "refusal", "remedy"),
    [
        (
            "question-id-row-numbers",
            "answers.jsonl",
            "captions.json",
            "--questions",
            "--questions questions.jsonl",
        ),
        ("karpathy-imgid", "results.json", "dataset.json", "imgid", "--reference-photo-key imgid"),
        ("vlmevalkit-workbook", "plain.xlsx", "captions.json", "", ""),
        (
            "vlmevalkit-workbook",
            "predictions.xlsx",
            "captions.json",
            "--photo-key",
            "--photo-key index --caption-key prediction",
        ),
        (
            "lmms-eval-samples",
            "samples.jsonl",
            "captions.json",
            "--caption-key",
            "--caption-key filtered_resps",
        ),
        ("batch-api-output", "output.jsonl", "captions.json", "", ""),
        ("indented-records", "results.json", "captions.json", "", ""),
        (
            "r2gen-annotation",
            "results.json",
            "annotation.json",
            "--reference-key",
            "--reference-key report",
        ),
        (
            "json-in-txt",
            "results.jsonl",
            "photos",
            "hold JSON",
            "--reference-key high_level_description",
        ),
        ("txt-paragraphs", "results.jsonl", "photos", "", ""),
        ("raw-model-text", "thinking.jsonl", "captions.json", "", ""),
        ("raw-model-text", "tokens.jsonl", "captions.json", "", ""),
    ],
)
def test_true_results_score_in_full(case, name, results, references, refusal, remedy):
    command = f"evaluate --resamples 0 --results {results} --references {references}"
    if refusal:
        done = case(name, command)
        assert (done.status, refusal in done.err) == (2, True), done.err
    done = case(name, f"{command} {remedy}")
    assert done.status == 0, done.err
    scores = done.json["scores"]
    assert [scores["BLEU-4"], scores["ROUGE-L"]] == pytest.approx([100, 100], abs=0.01)
    assert ("Left out 3 captions' reasoning" in done.err) == (name == "raw-model-text")


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("conversations", "captions.json --images photos", {"images": 3, "captions": 3}),
        ("caption-extension", "set --images set", {"images": 3, "captions": 3}),
        ("img2dataset-output", "files --images files", {"images": 3, "captions": 3}),
        ("img2dataset-output", "shards", {"images": 3, "captions": 3}),
        ("img2dataset-output", "shards/00000.tar", {"images": 3, "captions": 3}),
        ("lvis-no-file-name", "captions.json --images photos --instances lvis.json", {"boxes": 8}),
        ("avif-photo", "captions.csv --images .", {"images": 2}),
    ],
)
def test_data_sets_are_read(case, name, arguments, expected):
    done = case(name, f"inspect {arguments}")
    assert done.status == 0, done.err + done.out
    assert {key: done.json[key] for key in expected} == expected


def test_boxes_and_classes(case):
    case("yolo-pose")
    for folder in ("xy", "xyv"):
        boxes = [box.xywh for i in read_instances(f"{folder}/data.yaml").images for box in i.boxes]
        np.testing.assert_allclose(boxes, [[0.6, 0.5, 0.3, 0.4]] * 3)
    command = "evaluate --results results.jsonl --instances boxes/data.yaml --resamples 0"
    assert case("open-images-classes", command).json["scores"]["CHAIRs"] == 0


def test_paragraphs_in_markdown_and_of_several_sentences(case):
    command = "evaluate --results results.jsonl --resamples 0"
    scores = case("chair-markdown", f"{command} --instances boxes.json").json["scores"]
    assert [scores[name] for name in ("CHAIRs", "CHAIRi", "ObjectRecall")] == [0, 0, 100]
    done = case("long-caption-repetition", f"{command} --references captions.json --metrics bleu")
    assert done.json["diagnostics"]["Repetition"] == 0


def test_published_features(case, tmp_path):
    assert case("channels-first-grid", f"import-features grids --out {tmp_path}/a.h5").status == 0
    expected = np.load("grids/900001.npy").reshape(256, 9).T.astype(np.float16)
    assert (FeatureStore(tmp_path / "a.h5").regions("900001").features == expected).all()
    done = case("glued-tsv-rows", f"import-features features.tsv --out {tmp_path}/b.h5")
    assert (done.status, done.json["images"], "line 2" in done.err) == (1, 4, True)


def test_pixels(case):
    case("colour-profile")
    for name in ("srgb", "prophoto", "linear"):
        np.testing.assert_allclose(load_photo(f"{name}.png")[24, 32], [230, 30, 30], atol=3)
    case("narrow-16-bit")
    for name in ("full", "ten-bits", "thermal"):
        np.testing.assert_allclose(load_photo(f"{name}.png"), load_photo("eight.png"), atol=2)
