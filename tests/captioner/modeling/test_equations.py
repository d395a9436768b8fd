"""The captioner's equations against calculations written out one vector at a time."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from captioner.config import SCSTConfig
from captioner.data.batches import Batch
from captioner.data.vocabulary import END
from captioner.generation.search import beam_search
from captioner.modeling.inputs import CaptionBatch, ViewBatch
from captioner.training.objectives import CrossEntropy, SelfCritical, advantages, policy_loss
from tests.support import batch_of, random_images, small_model, word_log_probabilities


def array(tensor):
    return tensor.detach().numpy()


def affine(layer, x):
    return x @ array(layer.weight).T + (0 if layer.bias is None else array(layer.bias))


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum()


def layer_norm(norm, x):
    centred = x - x.mean(axis=1, keepdims=True)
    scaled = centred / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
    return scaled * array(norm.weight) + array(norm.bias)


def multi_head(attention, queries, keys, values, causal=False):
    rows = []
    for t, query in enumerate(queries):
        seen = slice(t + 1 if causal else None)
        heads = [slice(start, start + 4) for start in range(0, 16, 4)]
        rows.append(
            np.concatenate([softmax(keys[seen, h] @ query[h] / 2) @ values[seen, h] for h in heads])
        )
    return affine(attention.output, np.array(rows))


def self_attention(attention, x, causal=False):
    return multi_head(attention, *np.split(affine(attention.project, x), 3, axis=1), causal)


def cross_attention(attention, x, source):
    keys, values = np.split(affine(attention.key_value, source), 2, axis=1)
    return multi_head(attention, affine(attention.query, x), keys, values)


def feed_forward(network, x):
    return affine(network[3], np.maximum(affine(network[0], x), 0))


def expectation(h, keys, values):
    return np.array([softmax(keys @ row / math.sqrt(16)) @ values for row in h])


@pytest.mark.parametrize("preset", ["paper", "released"])
def test_uft_layer_is_eq_4_to_6(preset):
    layer = small_model(preset).encoder.layers[0]
    primary, iod = torch.randn(3, 16).double(), torch.randn(5, 16).double()
    x, y = array(primary), array(iod)
    first, second = layer.add_attention.norm, layer.add_feed_forward.norm
    if preset == "paper":
        attended_iod = cross_attention(layer.cross_attention, x, y)  # Eq. 4
        attended_self = self_attention(layer.self_attention, x)  # Eq. 5
        fused = layer_norm(first, x + attended_self + attended_iod)  # Eq. 6
        expected = layer_norm(second, fused + feed_forward(layer.feed_forward, fused))
    else:
        normed, y = layer_norm(first, x), layer_norm(layer.iod_norm, y)
        fused = x + self_attention(layer.self_attention, normed)
        fused += cross_attention(layer.cross_attention, normed, y)
        expected = fused + feed_forward(layer.feed_forward, layer_norm(second, fused))
    actual = layer(primary, ViewBatch.of([primary]).packing, ViewBatch.of([iod]))
    np.testing.assert_allclose(array(actual), expected, atol=1e-10)


def embed(embedding, ids):
    if embedding.vectors is None:
        words = array(embedding.table.weight)[ids] * 4
    else:
        words = affine(embedding.project, array(embedding.vectors)[ids])
    waves = [
        [(math.sin, math.cos)[i % 2](t / 10000 ** (i // 2 * 2 / 16)) for i in range(16)]
        for t in range(len(ids))
    ]
    return words + np.array(waves)


@pytest.mark.parametrize("preset", ["paper", "ablations/ciic_glove"])
def test_decoder_is_eq_9_after_every_layer(preset):
    model, images = small_model(preset), batch_of(random_images((3, 2)))
    tokens = CaptionBatch.of([[[5, 9, 4, END]]]).inputs
    decoder, regions = model.decoder, array(model.encoder(images))
    visual, words = decoder.dictionaries
    d1 = array(visual.entries) @ array(visual.key.weight).T  # V_r P_v
    d2 = array(words.entries)
    if preset != "paper":
        d2 = d2 @ array(words.key.weight).T  # W_e P_w
    x = embed(decoder.embedding, array(tokens.ids))
    for layer in decoder.layers:
        h1 = layer_norm(layer.add_words.norm, x + self_attention(layer.self_attention, x, True))
        h = layer_norm(
            layer.add_regions.norm, h1 + cross_attention(layer.cross_attention, h1, regions)
        )
        h2 = layer_norm(layer.add_feed_forward.norm, h + feed_forward(layer.feed_forward, h))
        g = affine(
            layer.intervention.g, np.hstack([h2, expectation(h2, d1, d1), expectation(h2, d2, d2)])
        )
        x = layer_norm(layer.add_intervention.norm, h2 + g)
    np.testing.assert_allclose(array(model(images, tokens)), affine(decoder.output, x), atol=1e-5)


def test_released_decoder_intervenes_once_with_its_own_value_maps():
    model, images = small_model("released"), batch_of(random_images((3, 2)))
    tokens = CaptionBatch.of([[[5, 9, END]]]).inputs
    decoder, regions = model.decoder, array(model.encoder(images))
    x = embed(decoder.embedding, array(tokens.ids))
    for layer in decoder.layers:
        x = x + self_attention(layer.self_attention, layer_norm(layer.add_words.norm, x), True)
        x = x + cross_attention(
            layer.cross_attention, layer_norm(layer.add_regions.norm, x), regions
        )
        x = x + feed_forward(layer.feed_forward, layer_norm(layer.add_feed_forward.norm, x))
    expected = [
        expectation(x, affine(d.key, array(d.entries)), affine(d.value, array(d.entries)))
        for d in decoder.dictionaries
    ]
    x = layer_norm(decoder.norm, x + affine(decoder.intervention.g, np.hstack(expected)))
    np.testing.assert_allclose(array(model(images, tokens)), affine(decoder.output, x), atol=1e-5)


def test_xe_is_eq_10_over_every_caption():
    model, images = small_model(), random_images((3, 2), (1, 4))
    captions = [[[5, 6, END]], [[7, END], [4, 4, 8, 9, END], [6, 5]]]
    total = sum(
        -word_log_probabilities(model, image, caption).sum()
        for image, group in zip(images, captions, strict=True)
        for caption in group
    )
    loss = CrossEntropy()(model, Batch([0, 1], batch_of(images), CaptionBatch.of(captions))).loss
    torch.testing.assert_close(loss, total / 12)


def gradient(loss, model):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))])


def loss_of(model, image, candidates, advantage, temperature=None):
    weights = np.repeat(advantage / len(advantage), list(map(len, candidates[0])))
    captions = replace(CaptionBatch.of(candidates), weights=torch.from_numpy(weights))
    return policy_loss(model(batch_of([image]), captions.inputs), captions, temperature)


def test_sampled_scst_gradient_is_on_average_that_of_eq_11():
    """Over every pair of captions that sampling can draw in two steps, so the mean is exact."""
    model, (image,) = small_model("paper", 6), random_images((2, 2))
    captions = list(itertools.product((4, 5), (4, 5, END)))
    rewards = np.array([0.3, 0.0, 1.0, 0.5, 2.0, 0.1])

    def chance(caption):
        p = {c: word_log_probabilities(model, image, c).exp() for c in captions}
        first = p[caption][0] / (p[4, END][0] + p[5, END][0])
        return first * p[caption][1] / sum(p[c][1] for c in captions if c[0] == caption[0])

    p = torch.stack([chance(caption) for caption in captions])
    exact = gradient(-(p * torch.from_numpy(rewards)).sum(), model)
    estimate = torch.zeros_like(exact)
    for a, b in itertools.product(range(6), repeat=2):
        pair, advantage = [[captions[a], captions[b]]], advantages(rewards[[a, b]], [2])
        loss = loss_of(model, image, pair, advantage, temperature=1.0)
        estimate += (p[a] * p[b]).detach() * gradient(loss, model)
    torch.testing.assert_close(estimate, exact)


def test_scst_step_weighs_each_beam_candidate_against_the_others():
    model, images = small_model(), random_images((3, 2), (1, 4))

    def reward(indices, candidates):
        return np.array([index + sum(c) / 10 for index, c in zip(indices, candidates, strict=True)])

    expected = 0
    for index, image in zip((7, 3), images, strict=True):
        found = [h.ids for h in beam_search(model, batch_of([image]), 3, 6, n_best=3)[0]]
        earned = reward([index] * 3, found)
        for k, caption in enumerate(found):
            baseline = (earned.sum() - earned[k]) / 2
            expected -= (earned[k] - baseline) * word_log_probabilities(model, image, caption).sum()
    step = SelfCritical(SCSTConfig(candidates=3), 6, reward)
    torch.testing.assert_close(step(model, Batch([7, 3], batch_of(images))).loss, expected / 6)


def test_end_token_gets_gradient_when_all_candidates_end_together():
    model, (image,) = small_model(), random_images((2, 2))
    loss = loss_of(model, image, [[[5, END], [6, END]]], np.array([1.0, -1.0]))
    first, second = (word_log_probabilities(model, image, [word, END]) for word in (5, 6))
    torch.testing.assert_close(loss, (second.sum() - first.sum()) / 2)
    assert not torch.isclose(loss, (second[0] - first[0]) / 2)


def test_a_lone_candidate_has_no_advantage():
    assert advantages(np.array([1.0, 2.0, 6.0, 5.0]), [3, 1]).tolist() == [-3.0, -1.5, 4.5, 0.0]


def test_the_whole_photo_has_its_own_scale_and_reaches_only_its_own_cells():
    model = small_model("paper", 11, "model.whole=true", "model.standardise=true")
    images = random_images((3, 2), (5, 1), (2, 4))
    batch = batch_of(images)
    model.encoder.fit_scales(batch)
    last = batch.primary.features[[2, 7, 9]]
    torch.testing.assert_close(model.encoder.project_whole[0].mean.double(), last.mean(dim=0))
    alone = torch.cat([model.encoder(batch_of([image])) for image in images])
    torch.testing.assert_close(model.encoder(batch), alone)


@pytest.mark.parametrize(("search", "temperature"), [("beam", 0.5), ("sample", 1), ("sample", 0.5)])
def test_in_training_mode_scst_scores_the_policy_that_drew_the_candidates(search, temperature):
    """The reference is ImageCaptioning.pytorch's `new_self_critical`, written out word by word.

    It averages over words where we average over captions, which is a constant factor in one step.
    """
    model, images, drawn = small_model(), random_images((3, 2), (1, 4)), []

    def reward(_, candidates):
        drawn.extend(candidates)
        return np.array([sum(c) / 10 for c in candidates])

    step = SelfCritical(SCSTConfig(candidates=3, search=search, temperature=temperature), 6, reward)
    calls = []
    model.encoder.register_forward_hook(lambda *_: calls.append(1))
    loss = step(model.train(), Batch([0, 1], batch_of(images))).loss
    assert (model.training, len(calls)) == (True, 1)

    earned, total = torch.tensor([sum(c) / 10 for c in drawn], dtype=torch.float64).view(2, 3), 0
    advantage = earned - (earned.sum(dim=1, keepdim=True) - earned) / 2
    for k, caption in enumerate(drawn):
        logits = model.eval()(batch_of([images[k // 3]]), CaptionBatch.of([[caption]]).inputs)
        logits = logits / temperature if search == "sample" else logits
        for position, word in enumerate(caption):
            allowed = (
                [END] * (position > 0) + list(range(4, 11)) if search == "sample" else range(11)
            )
            chance = logits[position, word] - logits[position, list(allowed)].logsumexp(dim=0)
            total = total - advantage[k // 3, k % 3] * chance
    torch.testing.assert_close(loss, total / 6)
    torch.testing.assert_close(gradient(loss, model), gradient(total / 6, model))


def test_scst_draws_its_samples_at_its_temperature():
    model, (image,), drawn = small_model("paper", 8), random_images((2, 2)), []

    def reward(_, candidates):
        drawn.extend(candidate[0] for candidate in candidates)
        return np.zeros(len(candidates))

    torch.manual_seed(0)
    step = SelfCritical(SCSTConfig(candidates=100, search="sample", temperature=0.3), 1, reward)
    step(model, Batch([0] * 40, batch_of([image] * 40)))
    first = torch.stack([word_log_probabilities(model, image, [w])[0] for w in range(4, 8)])
    shares = np.bincount(drawn, minlength=8)[4:] / len(drawn)
    assert shares == pytest.approx((first / 0.3).softmax(dim=0).tolist(), abs=0.03)
    assert shares != pytest.approx(first.softmax(dim=0).tolist(), abs=0.06)
