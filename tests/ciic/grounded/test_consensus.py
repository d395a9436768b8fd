"""Consensus decoding, and what it keeps of the training split."""

import json
import shutil

import numpy as np
import pytest
import torch

from captioner.checkpoint import Checkpoint
from captioner.data.batches import Views
from captioner.errors import InputError
from captioner.generation.decoding import Decoding
from captioner.generation.inference import Search
from captioner.generation.search import Hypothesis
from captioner.metrics.cider import CiderD
from captioner.modeling.inputs import ViewBatch
from captioner.modeling.tokens import END
from captioner.training.trainer import train
from ciic.formats.annotations import read_splits
from ciic.grounded.additions import additions
from ciic.grounded.beams import Said
from ciic.grounded.classifier import Findings
from ciic.grounded.consensus import Beam, Consensus
from ciic.grounded.forecast import Forecast
from ciic.grounded.neighbour_index import NeighbourIndex
from ciic.grounded.pairwise import Frequencies, pairwise_cider
from tests.support import QUICK_CAPTIONER

KINDS = ["samples", "neighbours", "both"]


@pytest.fixture
def learned(configure, scenes):
    grounded = ["grounded=true", f"data.instances={scenes.instances}"]
    config = configure(*QUICK_CAPTIONER, *grounded, "decode.consensus=both", "xe.validate_epochs=9")
    train(config, "xe")
    splits = read_splits(scenes.karpathy)
    return Checkpoint.load(f"{config.out}/xe/best.pt"), Views(config), splits


@pytest.mark.parametrize("seed", range(3))
def test_pairwise_scores_average_to_cider_d(seed):
    random = np.random.default_rng(seed)

    def sentences(count):
        return [random.integers(6, size=random.integers(1, 12)).tolist() for _ in range(count)]

    corpus, candidates, references = [sentences(2) for _ in range(30)], sentences(7), sentences(5)
    scores = pairwise_cider(candidates, references, Frequencies.of(corpus))
    np.testing.assert_allclose(
        scores.mean(axis=1), CiderD([references], corpus).score([0] * 7, candidates)
    )


def test_it_keeps_the_training_captions_alone_and_finds_an_images_own(learned):
    checkpoint, views, splits = learned
    kept, decode = additions(checkpoint).neighbour_index, checkpoint.vocabulary.decode
    assert len(kept.keys) == len(splits["train"])
    for row, image in enumerate(splits["train"]):
        assert tuple(map(decode, kept.captions(row))) == image.tokenized
    batch = views.batch([image.id for image in splits["train"][:9]])
    found = Consensus(kept, checkpoint.vocabulary).neighbours(batch.primary)
    for row, (captions, weights) in enumerate(found):
        assert captions[: len(kept.captions(row))] == kept.captions(row)
        assert sum(weights) == pytest.approx(1)


def test_the_caption_that_agrees_wins_unless_it_repeats_breaks_off_or_is_doubted(learned):
    vocabulary = learned[0].vocabulary
    judge = Consensus(additions(learned[0]).neighbour_index, vocabulary)

    def said(text, end=(END,)):
        return Hypothesis([*vocabulary.encode(text), *end], 0.0)

    def winner(first, doubt=0.0):
        words = [int(k != vocabulary.ids["fork"]) for k in range(len(vocabulary))]
        found = Findings(np.array([[-doubt, 0]]), np.array(words), {})
        (ranked,) = judge.rank([Beam([said("a car"), first], [first, first])], found=found)
        return vocabulary.decode(ranked[0][0].ids)

    assert winner(said("a cake and a fork")) == "a cake and a fork"
    assert winner(said("a cake and a cake")) == "a car"
    assert winner(said("a cake and a fork", ())) == "a car"
    assert winner(said("a cake and a fork"), doubt=500) == "a car"
    (stuck,) = judge.rank([Beam([said("a cake cake")], [said("a car")] * 2)])
    assert [vocabulary.decode(each.ids) for each, _ in stuck] == ["a car", "a cake cake"]


def test_it_reorders_the_beam_whatever_the_batch_and_honours_bans(learned):
    checkpoint, views, splits = learned
    ids = [image.id for image in splits["val"]]

    def found(batch, **options):
        search = Search([checkpoint], Decoding.of(n_best=8, **options))
        return [[each.caption for each in one] for one in search.alternatives(views.batch(batch))]

    beams = found(ids, consensus="none")
    assert found(ids) == found(ids, consensus="both")
    for kind in KINDS:
        torch.manual_seed(len(kind))
        chosen = found(ids, consensus=kind)
        assert chosen != beams
        # Samples join only a beam in which every caption repeats itself or is cut off.
        kept = [sorted(ours) == sorted(beam) for ours, beam in zip(chosen, beams, strict=True)]
        assert all(kept) if kind == "neighbours" else any(kept)
        assert chosen == [found([each], consensus=kind)[0] for each in ids]
        word = chosen[0][0].split()[1]
        assert word not in " ".join(np.ravel(found(ids, consensus=kind, banned=word))).split()
    assert found(ids, top_p=0.9) == found(ids, top_p=0.9, consensus="none")


def test_a_captions_doubt_is_what_the_check_took_from_its_score(learned):
    checkpoint, views, splits = learned
    images = views.batch([splits["val"][0].id])

    def hypotheses(check):
        search = Search([checkpoint], Decoding(n_best=60, consensus="none", check=check))
        return [each.hypothesis for each in search.candidates(images)[0]]

    plain, checked = hypotheses(0), hypotheses(1)
    before = {tuple(ids): score for ids, score in plain}
    found = additions(checkpoint).classifier.findings(additions(checkpoint).classifier(images))
    pairs = [
        (before[tuple(i)] - s, found.doubts(Said.of([i], [0]))[0])
        for i, s in checked
        if tuple(i) in before
    ]
    assert max(pairs)[0] > 0.1
    np.testing.assert_allclose(*np.transpose(pairs), atol=1e-4)


@pytest.mark.parametrize("options", [{"consensus": "all"}, {"consensus": "both", "top_p": 0.9}])
def test_bad_options(options):
    with pytest.raises(InputError, match="onsensus"):
        Decoding.of(**options)


def test_a_run_trained_without_it_reads_its_training_data(fitted, cli, tmp_path):
    run = shutil.copytree(fitted.run, tmp_path / "run")
    predict = ["predict", "--model", run, "--out", tmp_path / "out.json", "--consensus", "both"]
    assert cli(*predict).status == 0
    assert len(json.loads((tmp_path / "out.json").read_text())) == 6

    content = json.loads(fitted.scenes.karpathy.read_text())
    del content["images"][0]
    (tmp_path / "changed.json").write_text(json.dumps(content))
    paths = json.loads((run / "data.json").read_text())
    (run / "data.json").write_text(json.dumps(paths | {"captions": str(tmp_path / "changed.json")}))
    assert "no longer has the training split" in cli(*predict).err


def test_a_pair_of_words_is_rare_unless_two_images_have_it():
    frequencies = Frequencies.of([[[1, 2, 3], [2, 3]], [[1, 2]]])
    assert frequencies.rare_pairs([[1, 2], [1, 2, 3, 4], [5], []]).tolist() == [0, 2, 0, 0]


def test_the_forecast_favours_the_caption_of_a_photos_own_kind():
    kinds = [[4, 5, 6, 7], [4, 8, 9, 7], [4, 10, 11, 12]]
    corpus = [[kinds[k % 3]] for k in range(60)]
    features = torch.eye(8)[torch.arange(60) % 3] + 0.1 * torch.randn(60, 8)
    frequencies = Frequencies.of(corpus)
    forecast = Forecast.fit(features, corpus, frequencies)
    photos = np.repeat(np.arange(3), 3)
    found = forecast.cider(forecast(torch.eye(8)[:3]), 3 * kinds, photos, frequencies).reshape(3, 3)
    assert found.argmax(axis=1).tolist() == [0, 1, 2]
    assert (found.diagonal() > 3 * np.sort(found)[:, 1]).all()


def test_of_two_that_agree_alike_the_one_with_a_rare_pair_loses_a_tenth(learned):
    vocabulary = learned[0].vocabulary
    judge = Consensus(additions(learned[0]).neighbour_index, vocabulary)
    odd, usual = (Hypothesis([*vocabulary.encode(t), END], 0.0) for t in ("fork cake", "a cake"))
    (ranked,) = judge.rank([Beam([odd, usual], (), ([vocabulary.encode("kite")], [1.0]))])
    assert ranked == [(usual, 0), (odd, pytest.approx(-0.1))]


def test_neighbours_weigh_four_times_as_much_as_samples(learned):
    vocabulary = learned[0].vocabulary
    judge = Consensus(additions(learned[0]).neighbour_index, vocabulary)
    cake, car = (Hypothesis([*vocabulary.encode(t), END], 0.0) for t in ("a cake", "a car"))
    theirs = [car.ids[:-1]], [1.0]
    (ranked,) = judge.rank([Beam([cake, car], [cake], theirs)])
    beside = {tuple(each.ids): score for each, score in ranked}
    for each in (cake, car):
        by_samples, by_neighbours = judge.rank([Beam([each], [cake]), Beam([each], (), theirs)])
        expected = 0.2 * by_samples[0][1] + 0.8 * by_neighbours[0][1]
        assert beside[tuple(each.ids)] == pytest.approx(expected)
    assert beside[tuple(car.ids)] > beside[tuple(cake.ids)]


def test_ten_photos_of_one_thing_do_not_count_ten_times():
    keys = torch.eye(2)[[0] * 10 + [1]]
    ends = torch.arange(12)
    nothing = torch.empty(0, dtype=torch.long)
    kept = NeighbourIndex(
        *(torch.tensor(True), torch.zeros(2), torch.eye(2), keys),
        *(torch.tensor([4] * 10 + [5]), ends, ends, nothing, nothing),
    )
    ((captions, weights),) = Consensus(kept, None).neighbours(ViewBatch.of([torch.ones(1, 2)]))
    # Ridge regression gives n copies n / (n + 1) in all.
    assert weights[captions.index([5])] == pytest.approx((1 / 2) / (1 / 2 + 10 / 11))
