"""The decoding options, against plain enumeration and counts."""

import itertools
import json
from collections import Counter

import pytest
import torch

import ciic
from captioner.checkpoint import Checkpoint
from captioner.config import load_config
from captioner.data.vocabulary import END, Vocabulary
from captioner.generation.decoding import Decoding
from captioner.generation.inference import Search
from ciic.auditing.barred import Barred
from tests.support import batch_of, random_images, small_model, word_log_probabilities

VOCABULARY = Vocabulary(["a", "hot", "dog"])


def search(model, limit, **options):
    config = load_config("paper", ["precision=float32", f"decode.max_words={limit}"])
    return Search([Checkpoint(config, VOCABULARY, {}, model)], Decoding.of(**options))


def repeats(words, length):
    runs = [tuple(words[k : k + length]) for k in range(len(words) - length + 1)]
    return len(set(runs)) < len(runs)


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ({"length_penalty": 1.5}, lambda text: True),
        ({"length_penalty": -0.5}, lambda text: True),
        ({"no_repeat": 1}, lambda text: not repeats(text.split(), 1)),
        ({"no_repeat": 2}, lambda text: not repeats(text.split(), 2)),
        ({"banned": "Dog, cat"}, lambda text: "dog" not in text),
        ({"banned": ["hot dog", "a a a"]}, lambda t: "hot dog" not in t and "a a a" not in t),
    ],
)
def test_a_wide_beam_gives_the_best_allowed_captions_with_their_scores(options, allowed):
    model, images = small_model("paper", 7), random_images((3, 2), (1, 4))
    every = [[*ids, END] for n in (1, 2, 3) for ids in itertools.product((4, 5, 6), repeat=n)]
    found = search(model, 4, n_best=200, **options).alternatives(batch_of(images))
    for image, alternatives in zip(images, found, strict=True):
        scores = {
            VOCABULARY.decode(ids): word_log_probabilities(model, image, ids).sum().item()
            / len(ids) ** options.get("length_penalty", 0)
            for ids in every
        }
        expected = sorted(filter(allowed, scores), key=lambda text: -scores[text])
        assert [each.caption for each in alternatives[: len(expected)]] == expected
        assert alternatives[0].score == pytest.approx(scores[expected[0]], abs=1e-4)
        assert all(allowed(each.caption) for each in alternatives)


@pytest.mark.parametrize(
    ("options", "kept"),
    [({"top_k": 2}, 2), ({"top_p": 0.01}, 1), ({"top_p": 1.0}, 3), ({"temperature": 3.0}, 3)],
)
def test_draws_follow_the_cut_and_tempered_probabilities(options, kept):
    model, (image,) = small_model("paper", 7), random_images((3, 2))
    logs = torch.cat([word_log_probabilities(model, image, [k]) for k in (4, 5, 6)]).detach()
    logs[logs.argsort(descending=True)[kept:]] = -torch.inf
    expected = (logs / options.get("temperature", 1)).softmax(dim=0).tolist()
    sampler = search(model, 1, n_best=1000, **options)
    drawn = Counter(c for _ in range(4) for c, _ in sampler.alternatives(batch_of([image]))[0])
    assert [drawn[word] / 4000 for word in VOCABULARY.words] == pytest.approx(expected, abs=0.03)
    assert len(drawn) <= kept


def test_words_barred_for_one_image_hold_for_that_call_and_beside_the_bans():
    model, images = small_model("paper", 7), random_images((3, 2), (1, 4), (2, 2))
    searcher, barred = (
        search(model, 4, n_best=3, no_repeat=1),
        Barred.of([{(k,): True} for k in (4, 5, 6)], 7),
    )
    before = searcher.alternatives(batch_of(images))
    for _ in range(2):
        found = searcher.alternatives(batch_of(images), processors=[barred])
        for word, image, ours in zip(VOCABULARY.words, images, found, strict=True):
            alone = search(model, 4, n_best=3, no_repeat=1, banned=word)
            expected = alone.alternatives(batch_of([image]))[0]
            assert [each.caption for each in ours] == [each.caption for each in expected]
    assert found != before == searcher.alternatives(batch_of(images))


def test_a_seed_repeats_its_draws_which_obey_the_bans():
    model, images = small_model("paper", 7), batch_of(random_images((3, 2), (2, 2)))
    options = {"n_best": 20, "temperature": 2.0, "banned": "hot dog", "no_repeat": 2}
    first, again, other = (
        search(model, 8, seed=s, **options).alternatives(images) for s in (1, 1, 2)
    )
    assert first == again != other
    for caption, _ in (*first[0], *first[1]):
        assert "hot dog" not in caption
        assert not repeats(caption.split(), 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam_size": 0}, "beam-size must be a whole number from 1"),
        ({"beam_size": 2.5}, "whole number"),
        ({"top_p": 1.5}, "top-p must be a number"),
        ({"temperature": float("nan")}, "temperature"),
        ({"length_penalty": None}, "length-penalty"),
        ({"banned": "a,hot,dog"}, "Every word"),
        ({"check": 1}, "grounded=true"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ciic.InputError, match=message):
        search(small_model("paper", 7), 4, **options)


def test_the_commands_and_python_decode_alike(cli, fitted, tmp_path):
    run, photo = fitted.run, fitted.scenes.images / "test_00000.png"
    model = ciic.load(run)
    word = model.caption(photo).split()[0]
    flags = ["--model", run, "--banned", word, "--no-repeat", 1, "--length-penalty", 0.7]
    options = {"banned": [word], "no_repeat": 1, "length_penalty": 0.7}
    (record,) = cli("caption", *flags, "--n-best", 3, photo, "--json").json
    alternatives = model.alternatives(photo, 3, **options)
    assert record["alternatives"] == [each._asdict() for each in alternatives]
    assert len(alternatives) == 3
    assert record["caption"] == model.caption(photo, **options)
    assert word not in record["caption"].split()
    assert cli("predict", *flags, "--out", tmp_path / "results.json").status == 0
    assert json.loads((tmp_path / "results.json").read_text())[0]["caption"] == record["caption"]
    with pytest.raises(TypeError, match="no option 'beam'"):
        model.caption(photo, beam=2)
