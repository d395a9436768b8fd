import itertools
import math
from collections import Counter

import pytest
import torch

from captioner.generation.search import beam_search, ensemble_search, sample
from captioner.modeling.tokens import END, PAD, START, UNKNOWN
from tests.support import VARIANTS, batch_of, random_images, small_model, word_log_probabilities


def score(model, image, caption):
    return word_log_probabilities(model, image, caption).sum().item()


def biased(model, token, by):
    with torch.no_grad():
        model.decoder.output.bias[token] += by
    return model


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_beam_equals_exhaustive_search(seed):
    torch.manual_seed(seed)
    model, images = small_model("paper", 7), random_images((3, 2), (1, 4))
    every = [[*words, END] for n in (1, 2, 3) for words in itertools.product((4, 5, 6), repeat=n)]
    for n_best in (1, 5):
        found = beam_search(model, batch_of(images), 120, 4, n_best=n_best)
        for image, hypotheses in zip(images, found, strict=True):
            ranked = sorted(every, key=lambda caption: -score(model, image, caption))
            assert [h.ids for h in hypotheses] == ranked[:n_best]


def textbook_beam(model, image, size, length):
    beam = [[]]
    for step in range(length):
        words = [*range(4, 11), *[END] * (step > 0)]
        grown = [c for c in beam if END in c]
        grown += [[*c, word] for c in beam if END not in c for word in words]
        beam = sorted(grown, key=lambda caption: -score(model, image, caption))[:size]
    return sorted(beam, key=lambda caption: END not in caption)


@pytest.mark.parametrize("preset", VARIANTS[:2])
@pytest.mark.parametrize("size", [1, 3])
def test_a_narrow_cached_beam_equals_an_uncached_one(preset, size):
    model, images = biased(small_model(preset), END, 1), random_images((3, 2), (1, 4), (2, 2))
    found = beam_search(model, batch_of(images), size, 6, n_best=size)
    best = beam_search(model, batch_of(images), size, 6)
    for image, hypotheses, first in zip(images, found, best, strict=True):
        assert [h.ids for h in hypotheses] == textbook_beam(model, image, size, 6)
        assert first[0].ids == hypotheses[0].ids
        for h in hypotheses:
            assert h.log_probability == pytest.approx(score(model, image, h.ids), abs=1e-4)


def test_an_ensemble_searches_the_mean_of_its_models_probabilities():
    models = [biased(small_model(preset, 7), END, 1) for preset in ("paper", "ablations/base")]
    views = [random_images((3, 2), (1, 4)), random_images((2, 1), (4, 1))]
    every = [[*words, END] for n in (1, 2, 3) for words in itertools.product((4, 5, 6), repeat=n)]
    members = [(model, batch_of(images)) for model, images in zip(models, views, strict=True)]
    for row, found in enumerate(ensemble_search(members, 120, 4, n_best=5)):

        def mean(caption, row=row):
            a, b = (word_log_probabilities(models[k], views[k][row], caption) for k in (0, 1))
            return ((a.exp() + b.exp()) / 2).log().sum().item()

        assert [h.ids for h in found] == sorted(every, key=mean, reverse=True)[:5]
        assert found[0].log_probability == pytest.approx(mean(found[0].ids), abs=1e-4)


def test_alone_equals_batched_while_finished_images_leave():
    images = random_images(*((1 + k % 4, 1 + k % 3) for k in range(12)))
    batches_shrank = False
    for bias in (0, 1, 2, 3):
        model, rows = biased(small_model(), END, bias), []
        hook = model.decoder.register_forward_hook(
            lambda _, __, out, rows=rows: rows.append(len(out))
        )
        together = beam_search(model, batch_of(images), 3, 10)
        hook.remove()
        alone = [beam_search(model, batch_of([image]), 3, 10)[0] for image in images]
        assert [h[0].ids for h in together] == [h[0].ids for h in alone]
        assert rows[0] == 12
        batches_shrank |= rows[-1] < 36
    assert batches_shrank


def test_when_no_beam_finishes_the_best_unfinished_caption_is_returned():
    model, (image,) = biased(small_model(), END, -100), random_images((2, 2))
    ((best,),) = beam_search(model, batch_of([image]), 3, 5)
    assert best.ids == textbook_beam(model, image, 3, 5)[0]
    assert len(best.ids) == 5


def test_specials_are_never_emitted_and_no_caption_is_empty():
    model = biased(small_model(), [PAD, START, UNKNOWN, END], 30)
    images = batch_of(random_images((2, 2), (3, 1)))
    for group in beam_search(model, images, 20, 5, n_best=20) + sample(model, images, 50, 5):
        assert group
        for hypothesis in group:
            assert not {PAD, START, UNKNOWN} & set(hypothesis.ids)
            assert hypothesis.ids[0] != END
            assert END not in hypothesis.ids[:-1]


def test_samples_carry_their_own_scores_after_images_leave():
    model = biased(small_model(), END, 2)
    images = random_images(*((1 + k, 2) for k in range(6)))
    found = sample(model, batch_of(images), 2, 10)
    assert len({max(len(h.ids) for h in group) for group in found}) > 1
    for image, group in zip(images, found, strict=True):
        for h in group:
            assert h.log_probability == pytest.approx(score(model, image, h.ids), abs=1e-4)


def test_samples_follow_the_model():
    model, (image,) = small_model("paper", 7), random_images((2, 2))
    drawn = Counter(h.ids[0] for h in sample(model, batch_of([image]), 5000, 1)[0])
    chances = {word: math.exp(score(model, image, [word])) for word in (4, 5, 6)}
    for word, chance in chances.items():
        assert drawn[word] / 5000 == pytest.approx(chance / sum(chances.values()), abs=0.025)


@pytest.mark.parametrize("search", [beam_search, sample])
def test_diverged_weights_are_an_error(search):
    with pytest.raises(FloatingPointError, match="diverged"):
        search(biased(small_model(), 5, math.nan), batch_of(random_images((2, 2))), 3, 4)
