"""`ciic evaluate` and `ciic compare`: their files, their tables and the published scores."""

import csv
import io
import json
import re

import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

import ciic
from ciic.formats.annotations import read_splits
from ciic.scores.tables import Table
from tests.support import python, save_json

CAPTIONS = {1: "a dog runs", 2: "a cat sits", 3: "a man and a bus"}
RECORDS = [{"image_id": key, "caption": caption} for key, caption in CAPTIONS.items()]
HOSTILE = [
    "=HYPERLINK(1)",
    " +1",
    "-2+3",
    "@SUM(A1)",
    "\t=1",
    r"\input{secret} 50% & $x^^5c_1$ #~",
    '<b>x</b> [a](b) | "c",\n=d \x1b[2J',
]


@pytest.fixture
def references(tmp_path):
    images = [{"id": key, "file_name": f"val/{key}.jpg"} for key in CAPTIONS]
    path = save_json(tmp_path / "references.json", {"images": images, "annotations": RECORDS})
    return ["--references", path]


@pytest.fixture
def instances(tmp_path):
    data = {
        "images": [{"id": key} for key in CAPTIONS],
        "annotations": [{"image_id": 1, "category_id": 5}],
        "categories": [{"id": 5, "name": "dog"}, {"id": 6, "name": "cat"}],
    }
    return ["--instances", save_json(tmp_path / "instances.json", data)]


@pytest.fixture
def results(tmp_path):
    def write(captions, name="results"):
        records = [{"image_id": key, "caption": text} for key, text in captions]
        return save_json(tmp_path / f"{name}.json", records)

    return write


@pytest.mark.parametrize("system", ["puret_scst", "updown_paddle", "magic"])
def test_published_results_get_their_published_scores(real_data, cli, system):
    folder, name = real_data / "karpathy-test", f"results_{system}.json"
    done = cli(
        *("evaluate", "--results", folder / name, "--references", folder / "references.json"),
        *("--instances", folder / "objects.json", "--metrics", "bleu,meteor,rouge,cider,chair"),
        *("--chair-rules", "original", "--chair-synonyms", folder / "chair_synonyms.txt", "--json"),
    )
    expected = json.loads((folder / "expected.json").read_text())[name]
    assert (done.status, done.json["images"]) == (0, expected["images"])
    for metric, value in expected["scores"].items():
        assert done.json["scores"][metric] == pytest.approx(value, abs=1e-3)
        low, high = done.json["intervals"][metric]
        assert low < value < high


def test_raw_gives_pycocoevalcaps_scores_for_captions_with_special_tokens(cli, results, tmp_path):
    said = {1: "<start> a dog runs <end>", 2: "a cat sits </s>", 3: "a man [SEP] and a bus"}
    truth = {1: ["a dog runs fast"], 2: ["a cat sits <end>"], 3: ["a man and a bus"]}
    records = [{"image_id": key, "caption": text} for key, (text,) in truth.items()]
    references = save_json(tmp_path / "truth.json", {"annotations": records})
    files = ["--results", results(said.items()), "--references", references, "--json"]
    bare, raw = (cli("evaluate", *files, *more).json for more in ([], ["--raw"]))
    theirs, ours = (
        PTBTokenizer().tokenize({key: [{"caption": text}] for key, text in side})
        for side in ([(k, t) for k, (t,) in truth.items()], said.items())
    )
    expected = Bleu(4).compute_score(theirs, ours, verbose=0)[0]
    assert [raw["scores"][f"BLEU-{n}"] / 100 for n in (1, 2, 3, 4)] == pytest.approx(expected)
    assert bare["scores"]["BLEU-1"] > raw["scores"]["BLEU-1"] + 10
    assert "|special:kept|" in raw["signature"]
    assert bare["signature"].count("|special:removed|") == 1
    assert ciic.score(said, truth, raw=True)["scores"] == raw["scores"]


def test_scoring_needs_neither_torch_nor_java(results, references, instances):
    arguments = ["evaluate", "--results", results(CAPTIONS.items()), *references, *instances]
    script = "import sys; sys.modules['torch'] = None; import ciic.cli; sys.exit(ciic.cli.main())"
    block = "import subprocess; subprocess.Popen = None; "
    done = python("-c", block + script, *arguments)
    assert done.returncode == 0, done.stderr
    assert "CHAIRs" in done.stdout


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([{**record, "image_id": str(record["image_id"]), "x": 1} for record in RECORDS]),
        "\r\n".join(map(json.dumps, RECORDS)) + "\r\n\r\n",
        json.dumps({"overall": {}, "imgToEval": {r["image_id"]: r for r in RECORDS}}, indent=1),
        json.dumps([{"image_id": f"{k}.jpg", "caption": c} for k, c in CAPTIONS.items()]),
        json.dumps(
            [{"file": f"C:\\coco\\val\\{k}.jpg", "caption": c} for k, c in CAPTIONS.items()]
        ),
    ],
)
def test_result_formats(cli, tmp_path, references, text):
    (tmp_path / "results").write_text(text)
    found = cli("evaluate", "--results", tmp_path / "results", *references, "--json").json
    assert (found["images"], found["scores"]["ROUGE-L"]) == (3, 100)


@pytest.mark.parametrize(
    ("ids", "status", "message"),
    [
        (["1", 2.0], 0, "1 referenced images have no result"),
        ([1, 9], 2, "results.json against .* ids 9"),
        ([1, "1"], 2, "results.json: repeated image ids: 1"),
        ([1, "1.jpg"], 2, "repeated"),
        ([], 2, "no results"),
    ],
)
def test_result_ids(cli, results, references, ids, status, message):
    done = cli("evaluate", "--results", results((key, "thing") for key in ids), *references)
    assert done.status == status
    assert re.search(message, done.out + done.err)


def test_a_broken_line_of_json_lines_is_named(cli, tmp_path, references):
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, RECORDS))[:-4])
    assert "r.jsonl, line 3" in cli("evaluate", "--results", tmp_path / "r.jsonl", *references).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--metrics", "chair"], "--instances"),
        (["--chair-rules", "original"], "--instances"),
        (["--metrics", "blue"], "No metric 'blue'"),
        (["--metrics", ""], "No metric"),
        (["--resamples", "-1"], "--resamples"),
        (["--per-image", "scores.xlsx"], "must end in"),
    ],
)
def test_bad_options(cli, results, references, options, message):
    done = cli("evaluate", "--results", results(CAPTIONS.items()), *references, *options)
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def test_chair_refuses_images_that_the_instances_lack(cli, results, references, instances):
    data = json.loads(instances[1].read_text())
    save_json(instances[1], {**data, "images": data["images"][:2]})
    done = cli("evaluate", "--results", results(CAPTIONS.items()), *references, *instances)
    assert done.status == 2
    assert "instances lack the images 3" in done.err


def test_an_input_is_never_overwritten(cli, results, references):
    path = results(CAPTIONS.items())
    assert cli("evaluate", "--results", path, *references, "--per-image", path).status == 2
    assert json.loads(path.read_text()) == RECORDS


def test_every_format_holds_the_scores_and_the_signature(cli, results, references, instances):
    systems = [results(CAPTIONS.items(), "right"), results([(1, "a cat"), (2, "a cat")], "wrong")]
    command = ["evaluate", "--results", *systems, *references, *instances, "--shared"]
    right, wrong = cli(*command, "--json").json
    assert (right["system"], wrong["scores"]["CHAIRs"]) == ("right", 50)
    rows = list(csv.DictReader(io.StringIO(cli(*command, "--format", "csv").out)))
    row = next(r for r in rows if (r["system"], r["metric"]) == ("wrong", "CIDEr"))
    assert float(row["value"]) == wrong["scores"]["CIDEr"]
    assert [float(row["low"]), float(row["high"])] == wrong["intervals"]["CIDEr"]
    assert row["signature"] == wrong["signature"]
    for style in ("text", "markdown", "latex"):
        table = cli(*command, "--format", style).out.replace("\\|", "|")
        assert f"{wrong['scores']['CIDEr']:.1f}" in table
        assert wrong["signature"] in table
        assert "cat 1 of 2" in table
        assert "Length" in table


def test_per_image_files(cli, results, references, instances, tmp_path):
    path = results([(1, "=cat(1)"), (2, CAPTIONS[2])])
    for suffix in ("json", "csv", "tex"):
        options = ["--per-image", tmp_path / f"images.{suffix}"]
        assert cli("evaluate", "--results", path, *references, *instances, *options).status == 0
    first, second = json.loads((tmp_path / "images.json").read_text())
    assert (first["caption"], first["hallucinated"], second["ROUGE-L"]) == ("=cat(1)", ["cat"], 100)
    row = next(csv.DictReader((tmp_path / "images.csv").read_text("utf-8-sig").splitlines()))
    assert (row["system"], row["caption"], row["hallucinated"]) == ("results", "'=cat(1)", "cat")


@pytest.mark.parametrize("text", HOSTILE)
def test_text_in_a_table_stays_text(text):
    table = Table([text, "value"], [[text, -1.5]], notes=[text])
    header, row = csv.reader(io.StringIO(table.render("csv")))
    assert header[0] == row[0]
    assert row[0].lstrip()[0] not in "=+-@"
    assert row[1] == "-1.5"

    comment, _, _, _, _, line, *_ = table.render("latex").splitlines()
    assert comment.startswith("% ")
    bare = re.sub(r"\\text[a-z]+\{\}|\\[#$%&_{}]|\{[][*]\}", "", line.removesuffix(r" \\"))
    assert re.findall(r"[\\{}$%#^_~&]", bare) == ["&"]

    line = re.sub(r"\\.", "", table.render("markdown").splitlines()[2])
    assert re.findall(r"[|<`]|\]\(", line) == ["|"] * 3
    assert len(table.render("text").splitlines()) == 4
    assert "\x1b" not in table.render("text")


def test_compare(cli, results, references, instances, caplog):
    a, b = results([(1, "a cat"), (2, "a dog")], "a"), results(CAPTIONS.items(), "b")
    found = cli("compare", a, b, *references, *instances, "--json").json
    assert (found["images"], found["only_in_a"], found["only_in_b"]) == (2, 0, 1)
    assert "2 images that both have" in caplog.text
    chair = found["differences"]["CHAIRs"]
    assert (chair["a"], chair["b"], chair["interval"]) == (100, 0, [-100, -100])
    for style in ("text", "csv", "markdown", "latex"):
        assert "-100.0" in cli("compare", a, b, *references, *instances, "--format", style).out
    assert cli("compare", a, results([(3, "x")], "c"), *references).status == 2


def test_python_scores_files_and_mappings_as_the_command_does(cli, scenes, tmp_path):
    images = read_splits(scenes.karpathy)["test"]
    results = {int(image.id): "a red cake with a fork" for image in images}
    path = save_json(
        tmp_path / "r.json", [{"image_id": k, "caption": v} for k, v in results.items()]
    )
    files = ["--references", scenes.karpathy, "--instances", scenes.instances]
    expected = cli("evaluate", "--results", path, *files, "--json").json
    scored = ciic.score(path, scenes.karpathy, instances=scenes.instances)
    assert json.loads(json.dumps({"system": "r", **scored})) == expected
    references = {image.id: image.captions for image in images}
    cider = ciic.score(results, references, metrics=["cider"])["scores"]
    assert cider == {"CIDEr": expected["scores"]["CIDEr"]}
    with pytest.raises(ciic.InputError, match="No reference captions"):
        ciic.score({"other": "a cake"}, references)
    assert all(getattr(ciic, name) for name in ciic.__all__)


def test_results_of_different_photos_are_not_set_side_by_side(cli, references, tmp_path):
    parts = {"a": RECORDS[:2], "b": RECORDS[1:], "c": RECORDS[2:]}
    a, b, c = (save_json(tmp_path / f"{name}.json", each) for name, each in parts.items())
    done = cli("evaluate", *references, "--results", a, b)
    assert (done.status, done.out, "--shared" in done.err) == (2, "", True)
    shared = cli("evaluate", *references, "--results", a, b, "--shared", "--json").json
    assert [each["images"] for each in shared] == [1, 1]
    assert shared[0]["signature"] == shared[1]["signature"]
    assert "they share 0" in cli("evaluate", *references, "--results", a, c, "--shared").err


def test_a_split_leaves_the_other_splits_unmentioned(cli, scenes, references, tmp_path):
    splits = read_splits(scenes.karpathy)
    records = [{"image_id": i.id, "caption": "a cup"} for i in (*splits["test"], *splits["val"])]
    both, test = (
        save_json(tmp_path / "b.json", records),
        save_json(tmp_path / "t.json", records[:6]),
    )
    evaluate = ["evaluate", "--references", scenes.karpathy, "--json", "--results"]
    whole, own = cli(*evaluate, test).json, cli(*evaluate, test, "--split", "test").json
    assert (whole["references_without_result"], own["references_without_result"]) == (48, 0)
    assert (
        own["scores"]
        == whole["scores"]
        == ciic.score(both, scenes.karpathy, split="test")["scores"]
    )
    assert "no photo of the val split" in cli(*evaluate, test, "--split", "val").err
    assert "no val split" in cli("evaluate", *references, "--results", test, "--split", "val").err
