"""pycocoevalcap is the oracle."""

import math
import random

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from captioner.data.images import CaptionedImage
from captioner.data.vocabulary import END, UNKNOWN, Vocabulary
from captioner.errors import InputError
from captioner.metrics import evaluate
from captioner.training.reward import CiderReward
from ciic.scores.comparison import compare


def sentence(rng, least=1):
    return " ".join(rng.choices("abcdefg", weights=range(7, 0, -1), k=rng.randint(least, 14)))


def corpus(seed, images=12):
    rng = random.Random(seed)
    references = {
        f"{k:03}": [sentence(rng) for _ in range(rng.randint(1, 7))] for k in range(images)
    }
    return {key: sentence(rng, least=0) for key in references}, references


def column(evaluation, name):
    return [scores[name] for scores in evaluation.per_image().values()]


@pytest.mark.parametrize("seed", range(10))
def test_scores_equal_the_oracle(seed):
    results, references = corpus(seed)
    ours, theirs = evaluate(results, references), {k: [v] for k, v in results.items()}
    totals, each = Bleu(4).compute_score(references, theirs, verbose=0)
    expected = {f"BLEU-{n + 1}": (totals[n], each[n]) for n in range(4)}
    expected["ROUGE-L"] = Rouge().compute_score(references, theirs)
    expected["CIDEr"] = Cider().compute_score(references, theirs)
    assert list(ours.scores) == list(expected)
    for name, (total, each) in expected.items():
        assert ours.scores[name] == pytest.approx(100 * total)
        np.testing.assert_allclose(column(ours, name), 100 * np.array(each), atol=1e-9)


def test_a_token_with_a_space_is_counted_as_each_oracle_counts_it():
    references = {"1": ["add 1 1/2 cups of milk"], "2": ["a dog"]}
    ours = evaluate({"1": "add 1 cups of milk", "2": "a cat"}, references).scores
    tokens = {"1": ["add 1\xa01/2 cups of milk"], "2": ["a dog"]}
    theirs = {"1": ["add 1 cups of milk"], "2": ["a cat"]}
    assert ours["ROUGE-L"] == pytest.approx(100 * Rouge().compute_score(tokens, theirs)[0])
    assert ours["CIDEr"] == pytest.approx(100 * Cider().compute_score(tokens, theirs)[0])


def test_very_short_and_empty_captions_score_without_error():
    references = {"1": ["dog"], "2": ["cat"]}
    assert evaluate({"1": "dog", "2": "cat"}, references).scores["CIDEr"] == pytest.approx(250)
    assert set(evaluate({"1": "", "2": "."}, references).scores.values()) == {0}
    assert max(evaluate({"1": "dog"}, {"1": ["..."]}).scores.values()) < 1e-6


@pytest.mark.parametrize("separator", list("\r\n\x0b\x0c\x1c\x85\u2028\u2029"))
def test_a_line_break_moves_no_caption_to_another_image(separator):
    captions = {"1": f"a dog{separator}runs", "2": "a cat", "3": "a bird"}
    references = {"1": ["a dog runs"], "2": [f"a{separator}cat"], "3": ["a bird"]}
    assert column(evaluate(captions, references), "ROUGE-L") == pytest.approx([100] * 3)


def test_one_image_explains_its_cider(caplog):
    assert evaluate({"1": "a dog"}, {"1": ["a dog"]}).scores["CIDEr"] == 0
    assert "single image" in caplog.text
    assert "--cider-frequencies" in caplog.text


def test_a_larger_corpus_gives_one_image_the_cider_that_it_has_there():
    results, references = corpus(0, 30)
    together = evaluate(results, references)
    for key, expected in zip(results, column(together, "CIDEr"), strict=True):
        alone = evaluate({key: results[key]}, references, cider_corpus=references)
        assert alone.scores["CIDEr"] == pytest.approx(expected)
    unseen = "four quite new words"
    alone = evaluate({"x": unseen}, {"x": [unseen]}, cider_corpus=references)
    assert alone.scores["CIDEr"] == pytest.approx(1000)
    assert "df:refs" not in alone.signature


def test_diagnostics():
    cases = [
        ("a woman with a", ["A man's dog.", "a person"]),
        ("a man and a woman", ["two women"]),
        ("a girl", ["a woman"]),
        ("a person", ["a boy"]),
        ("a man", ["a man", "a woman"]),
        ("", ["a dog"]),
    ]
    results, references = ({str(k): case[n] for k, case in enumerate(cases)} for n in (0, 1))
    assert evaluate(results, references).diagnostics == pytest.approx(
        {
            "GenderError": 50,
            "GenderNeutral": 25,
            "BadEndings": 100 / 6,
            "BrokenSentences": 100 / 6,
            "Repetition": 0,
            "ReferenceRepetition": 0,
            "Length": 15 / 6,
            "Vocabulary": 7,
        }
    )
    summary = evaluate({"5": "a man"}, references).summary()
    assert summary["diagnostics"]["GenderError"] is summary["intervals"]["GenderError"] is None


def test_the_signature_follows_the_references_and_not_their_order_or_the_results():
    results, references = corpus(0)
    first = evaluate(results, references)
    backwards = {key: group[::-1] for key, group in reversed(references.items())}
    again = evaluate(dict(reversed(results.items())), backwards)
    assert again.signature == first.signature
    assert again.summary()["intervals"]["BLEU-4"] == first.summary()["intervals"]["BLEU-4"]
    assert evaluate(dict.fromkeys(results, "x"), references).signature == first.signature
    references["003"][0] += " more"
    assert evaluate(results, references).signature != first.signature


def test_a_resample_scores_as_the_drawn_images_would():
    results, references = corpus(1)
    drawn = evaluate(results, references).resampled(3)
    for number, rows in enumerate(np.random.RandomState(0).randint(12, size=(3, 12))):
        keys = [list(results)[row] for row in rows]
        again = evaluate(*({n: t[k] for n, k in enumerate(keys)} for t in (results, references)))
        for name in ("BLEU-4", "ROUGE-L"):
            assert drawn[name][number] == pytest.approx(again.scores[name])


def test_the_interval_of_a_mean_is_the_textbook_one():
    evaluation = evaluate(*corpus(2, 400))
    values = np.array(column(evaluation, "CIDEr"))
    half = 1.96 * values.std() / math.sqrt(400)
    expected = (values.mean() - half, values.mean() + half)
    assert evaluation.summary(4000)["intervals"]["CIDEr"] == pytest.approx(expected, abs=half / 8)


def test_a_paired_comparison_sees_a_gain_that_separate_intervals_hide():
    results, references = corpus(3, 200)
    better = {k: f"{c} zz" if int(k) % 10 else c for k, c in results.items()}
    a = evaluate({k: f"{c} zz" for k, c in results.items()}, references)
    b = evaluate(better, references)
    gain = compare(a, b)["differences"]["ROUGE-L"]
    assert gain["difference"] == b.scores["ROUGE-L"] - a.scores["ROUGE-L"]
    assert 0 < gain["interval"][0] < gain["difference"] < gain["interval"][1]
    assert gain["p"] < 0.01
    assert a.summary()["intervals"]["ROUGE-L"][1] > b.scores["ROUGE-L"]
    same = compare(a, a)["differences"]["CIDEr"]
    assert (same["difference"], same["interval"], same["p"]) == (0, (0, 0), 1)
    with pytest.raises(InputError, match="same images"):
        compare(a, evaluate({"001": "a"}, references))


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
