"""pycocoevalcap is the oracle."""

import json
import random
import shutil

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from captioner.data.annotations import CaptionedImage
from captioner.data.vocabulary import END, UNKNOWN, Vocabulary
from captioner.metrics import evaluate
from captioner.metrics.tokenizer import tokenize
from captioner.reward import CiderReward
from ciic.cli import main

from .support import save_json


def sentence(rng, least=1):
    return " ".join(rng.choices("abcdefg", weights=range(7, 0, -1), k=rng.randint(least, 14)))


@pytest.mark.parametrize("seed", range(10))
def test_scores_equal_the_oracle(seed):
    rng = random.Random(seed)
    references = {str(k): [sentence(rng) for _ in range(rng.randint(1, 7))] for k in range(12)}
    results = {key: sentence(rng, least=0) for key in references}
    ours, theirs = evaluate(results, references), {k: [v] for k, v in results.items()}
    for n, value in enumerate(Bleu(4).compute_score(references, theirs, verbose=0)[0], 1):
        assert ours.scores[f"BLEU-{n}"] == pytest.approx(100 * value, abs=1e-6)
    for name, oracle in (("ROUGE-L", Rouge()), ("CIDEr", Cider())):
        mean, each = oracle.compute_score(references, theirs)
        assert ours.scores[name] == pytest.approx(100 * mean)
        np.testing.assert_allclose(
            [s[name] for s in ours.per_image.values()], 100 * each, atol=1e-9
        )


def test_very_short_and_empty_captions_score_without_error():
    references = {"1": ["dog"], "2": ["cat"]}
    assert evaluate({"1": "dog", "2": "cat"}, references).scores["CIDEr"] == pytest.approx(250)
    assert set(evaluate({"1": "", "2": "."}, references).scores.values()) == {0}


def test_one_image_explains_its_cider(caplog):
    assert evaluate({"1": "a dog"}, {"1": ["a dog"]}).scores["CIDEr"] == 0
    assert "single image" in caplog.text


@pytest.mark.parametrize("separator", ["\r", "\n", "\x0b", "\x85", "\u2028"])
def test_a_line_break_is_a_space(separator):
    assert tokenize(f"a dog{separator}runs") == ["a", "dog", "runs"]


@pytest.mark.skipif(not shutil.which("java"), reason="the oracle's tokenizer needs Java")
def test_tokens_equal_the_oracle():
    captions = [
        "A man's dog isn't here, and cannot be.",
        'A black-and-white "STOP" sign (red) on St. Mary Street!',
        "The U.S. flag at 10:30, or 3 o'clock; 1,000 people & $2.50...",
        "The dogs' café - it's w/ a t-shirt",
    ]
    theirs = PTBTokenizer().tokenize({k: [{"caption": c}] for k, c in enumerate(captions)})
    assert [" ".join(tokenize(c)) for c in captions] == [theirs[k][0] for k in range(4)]


@pytest.mark.parametrize("system", ["puret_scst", "updown_paddle", "magic"])
def test_published_results_get_their_published_scores(real_data, system, capsys):
    folder, name = real_data / "karpathy-test", f"results_{system}.json"
    files = ["--results", str(folder / name), "--references", str(folder / "references.json")]
    assert main(["evaluate", *files, "--json"]) == 0
    ours = json.loads(capsys.readouterr().out)
    expected = json.loads((folder / "expected.json").read_text())[name]
    assert ours["images"] == expected["images"]
    assert ours["scores"] == pytest.approx(
        {k: expected["scores"][k] for k in ours["scores"]}, abs=0.05
    )


@pytest.mark.parametrize(
    ("ids", "status", "message"),
    [
        (["1", 2.0], 0, "1 referenced images have no result"),
        ([1, 9], 2, "ids 9"),
        ([1, "1"], 2, "repeated"),
    ],
)
def test_result_ids(tmp_path, capsys, ids, status, message):
    notes = [{"image_id": k, "caption": f"thing {k}"} for k in (1, "2", 3)]
    references = save_json(tmp_path / "references.json", {"annotations": notes})
    results = save_json(
        tmp_path / "results.json", [{"image_id": k, "caption": "thing"} for k in ids]
    )
    assert main(["evaluate", "--results", str(results), "--references", str(references)]) == status
    assert message in "".join(capsys.readouterr())


def reward_for(references, words):
    images = [CaptionedImage(str(k), "", "train", c, c) for k, c in enumerate(references)]
    vocabulary = Vocabulary(words)
    return CiderReward(images, vocabulary), vocabulary


def test_reward_is_cider_d_with_whole_references_and_an_end_token():
    rng = random.Random(0)
    references = [tuple(f"{sentence(rng)} {sentence(rng)}" for _ in range(3)) for _ in range(9)]
    candidates = [sentence(rng) for _ in references]
    # f and g are too rare for the vocabulary, so candidates hold <unk> in their place.
    reward, vocabulary = reward_for(references, "abcde")
    encoded = [[*vocabulary.encode(c), END] for c in candidates]
    _, expected = Cider().compute_score(
        {k: [f"{r} <end>" for r in group] for k, group in enumerate(references)},
        {k: [f"{vocabulary.decode(ids)} <end>"] for k, ids in enumerate(encoded)},
    )
    np.testing.assert_allclose(reward(range(9), encoded), expected)
    # Frequencies are the training set's, whatever the batch.
    np.testing.assert_allclose(reward([4, 4], [encoded[4]] * 2), [expected[4]] * 2)


def test_unknown_words_and_broken_endings_earn_nothing():
    references = [("man with a zither",), ("zither",), ("dog with a man",), ("a dog",)]
    reward, vocabulary = reward_for(references, ["man", "with", "a", "dog"])
    assert reward([1], [[UNKNOWN, END]]) == 0
    whole, broken = ([*vocabulary.encode(c), END] for c in ("dog with a man", "dog with a"))
    assert reward([2], [whole]) == pytest.approx(10)
    assert reward([2], [broken]) < reward([2], [broken[:-1]])
