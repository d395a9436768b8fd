"""METEOR runs for real. SPICE's jar starts, but without its models a stand-in has to answer."""

import random
import shutil
import sys
import zipfile

import numpy as np
import pytest
from pycocoevalcap.meteor.meteor import Meteor

from captioner.metrics import evaluate, java, meteor
from captioner.metrics.spice import CORENLP_JARS
from ciic.scores.comparison import compare
from tests.support import save_json

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")

RESULTS = {"1": "a dog runs", "2": "A cat."}
REFERENCES = {"1": ["a dog runs", "a puppy"], "2": ["a kitten"]}


@pytest.fixture
def fake_java(tmp_path, monkeypatch):
    """Makes a Python script the only Java."""

    def install(body, version="11.0.2"):
        path = tmp_path / "bin/java"
        path.parent.mkdir(exist_ok=True)
        path.write_text(
            f"#!{sys.executable}\nimport json, sys, time\n"
            f"if '-version' in sys.argv:\n"
            f"    print('openjdk version \"{version}\"', file=sys.stderr)\n"
            f"    sys.exit()\n{body}"
        )
        path.chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    return install


@pytest.fixture
def empty_models(cache):
    (cache / "spice").mkdir(parents=True)
    for name in CORENLP_JARS:
        zipfile.ZipFile(cache / "spice" / name, "w").close()


@needs_java
def test_meteor_equals_the_oracle_under_decimal_commas_and_a_path_with_a_space(
    tmp_path, monkeypatch
):
    rng = random.Random(0)
    words = "a the of on dog dogs runs running big large man guy car automobile next to beside café"

    def sentence(least=1):
        return " ".join(rng.choices(words.split(), k=rng.randint(least, 10)))

    references = {f"{k:03}": [sentence() for _ in range(rng.randint(1, 5))] for k in range(200)}
    results = {k: sentence(0) if int(k) % 9 else group[0] for k, group in references.items()}
    monkeypatch.setenv("_JAVA_OPTIONS", "-Dfile.encoding=UTF-8")
    total, each = Meteor().compute_score(references, {k: [c] for k, c in results.items()})

    folder = shutil.copytree(java.find_jar("meteor/meteor-1.5.jar").parent, tmp_path / "my jars")
    monkeypatch.setattr(meteor, "find_jar", lambda name: folder / "meteor-1.5.jar")
    monkeypatch.setenv("_JAVA_OPTIONS", "-Duser.language=de -Duser.country=DE")
    ours = evaluate(results, references, ["meteor"])
    assert ours.scores == {"METEOR": pytest.approx(100 * total)}
    per_image = [scores["METEOR"] for scores in ours.per_image().values()]
    np.testing.assert_allclose(per_image, 100 * np.array(each), atol=1e-9)
    assert ours.signature.endswith("meteor:1.5")


@needs_java
def test_meteor_keeps_step_over_separators_and_line_breaks():
    references = [["a ||| cat"], ["a\rdog\nruns"], ["a bird"]]
    tally = meteor.Meteor()(["a cat", "a dog ||| runs", "a bird"], references)
    assert tally.scores(tally.rows)["METEOR"] == pytest.approx([100] * 3)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("sys.exit('OutOfMemoryError: heap')", "status 1: OutOfMemoryError: heap"),
        ("time.sleep(600)", "stopped after"),
        ("print('1.0 ' * 23)", "once an image"),
        ("print('0,5\\n0,5')", "0,5"),
        (None, "None is on the PATH"),
    ],
)
def test_a_failed_meteor_is_unavailable_and_costs_no_other_score(
    fake_java, monkeypatch, body, message
):
    if body:
        fake_java(body)
    if message == "stopped after":
        monkeypatch.setattr(java, "_START_SECONDS", 2)
    evaluation = evaluate(RESULTS, REFERENCES, ["meteor", "rouge"])
    assert list(evaluation.scores) == ["ROUGE-L"]
    assert message in evaluation.unavailable["METEOR"]


def test_a_metric_that_fails_for_one_system_is_left_out_of_a_comparison(fake_java):
    failed = evaluate(RESULTS, REFERENCES, ["meteor", "rouge"])
    fake_java("for line in sys.stdin: print('1.0 ' * 23)")
    comparison = compare(evaluate(RESULTS, REFERENCES, ["meteor", "rouge"]), failed)
    assert "METEOR" in comparison["unavailable"]
    assert "METEOR" not in comparison["differences"]


def test_the_command_prints_the_other_scores_and_ends_with_status_1(fake_java, cli, tmp_path):
    notes = [{"image_id": 1, "caption": "a dog"}]
    files = ["--results", save_json(tmp_path / "results.json", notes)]
    files += ["--references", save_json(tmp_path / "references.json", {"annotations": notes})]
    done = cli("evaluate", *files, "--metrics", "spice,rouge", "--json")
    assert (done.status, done.json["scores"]) == (1, {"ROUGE-L": 100})
    assert "SPICE" in done.json["unavailable"]
    assert "unavailable" in cli("evaluate", *files, "--metrics", "spice,rouge").out
    assert cli("evaluate", *files).status == 0


@pytest.mark.parametrize(
    ("version", "message"),
    [("17.0.1", "Java 8 to 13"), ("1.7.0", "is version 7"), ("1.8.0_402", "ciic download spice")],
)
def test_spice_is_checked_before_it_runs(fake_java, version, message):
    fake_java("sys.exit('it ran')", version)
    assert message in evaluate(RESULTS, REFERENCES, ["spice"]).unavailable["SPICE"]


@needs_java
def test_the_real_spice_jar_gets_as_far_as_corenlp(empty_models):
    try:
        java.find_java(8, 13)
    except java.MetricUnavailable as error:
        pytest.skip(str(error))
    evaluation = evaluate(RESULTS, REFERENCES, ["spice", "bleu"])
    assert "edu.stanford.nlp" in evaluation.unavailable["SPICE"].replace("/", ".")
    assert "BLEU-4" in evaluation.scores


def test_spice_reads_its_report_by_id(fake_java, empty_models):
    script = """
items = json.load(open('in.json'))
assert [i['test'] for i in items] == ['a dog runs', 'a cat']
report = [{'image_id': i['image_id'], 'scores': {'All': {'f': len(i['refs']) / 10}}} for i in items]
json.dump(report[::-1][:%d], open(sys.argv[sys.argv.index('-out') + 1], 'w'))
"""
    fake_java(script % 2)
    evaluation = evaluate(RESULTS, REFERENCES, ["spice"])
    assert evaluation.scores == {"SPICE": pytest.approx(15)}
    assert evaluation.per_image()["1"]["SPICE"] == pytest.approx(20)
    fake_java(script % 1)
    assert "every image" in evaluate(RESULTS, REFERENCES, ["spice"]).unavailable["SPICE"]
