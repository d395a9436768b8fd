"""`grounded`: its weights, counterfactuals, reward and object penalty."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from captioner.checkpoint import Checkpoint
from captioner.config import SCSTConfig, load_config
from captioner.data.batches import Batch, Batches, Targets, Views
from captioner.data.store import Provenance, Regions
from captioner.data.store_writer import StoreWriter
from captioner.data.vocabulary import END, Vocabulary
from captioner.errors import InputError
from captioner.generation.search import ensemble_search
from captioner.modeling.inputs import CaptionBatch
from captioner.training.objectives import CrossEntropy
from captioner.training.trainer import train
from ciic.formats.annotations import read_splits
from ciic.formats.instances import read_instances
from ciic.grounded.additions import additions
from ciic.grounded.backdoor import BackdoorWeights
from ciic.grounded.batches import GroundedBatches
from ciic.grounded.classifier import ObjectClassifier
from ciic.grounded.classifier_training import fit_classifier
from ciic.grounded.counterfactual import Counterfactuals
from ciic.grounded.objects import TrainingObjects, owners
from ciic.grounded.reward import GroundedReward
from ciic.scenes.planted import PlantedConfig, write_planted
from tests.support import (
    DEVICE,
    batch_of,
    random_images,
    save_json,
    small_model,
    word_log_probabilities,
)


class World:
    """Confounded scenes, with one region an object whose feature is its class."""

    def __init__(self, folder):
        config = PlantedConfig(strength=0.9, train=120, val_pairs=6, test_pairs=1)
        self.files = files = write_planted(folder, config)
        self.splits, instances = read_splits(files.karpathy), read_instances(files.instances)
        self.train, self.names = self.splits["train"], instances.class_names
        writer = StoreWriter(folder / "primary.h5", Provenance("p", "classes"))
        for i, image in instances.match([i for s in self.splits.values() for i in s]).items():
            boxes = np.array([(x, y, x + w, y + h) for (x, y, w, h), *_ in image.boxes])
            features = np.eye(len(self.names))[[box.label for box in image.boxes]]
            writer.add(i, Regions(features, boxes, image.size))
        writer.finish()
        self.settings = [
            *(f"data.captions={files.karpathy}", f"data.instances={files.instances}"),
            *(f"data.primary={folder / 'primary.h5'}", "data.iod=null", "model.uft=false"),
            *("grounded=true", f"device={DEVICE}", "model.width=16", "model.decoder_layers=1"),
        ]
        self.views = Views(self.config())
        self.vocabulary = Vocabulary.build([t for i in self.train for t in i.tokenized], 1)
        self.objects = TrainingObjects(files.instances, self.train, self.vocabulary)
        self.targets = Targets(self.train, self.vocabulary, 20)
        ids = [image.id for image in self.train]
        self.source = Counterfactuals(ids, self.views, self.targets, self.objects)

    def config(self, *more):
        return load_config("tiny", [*self.settings, *more])

    def shown(self, example):
        return {self.objects.classes[self.names[k]] for k in example.views["primary"].argmax(1)}

    def named(self, caption):
        return {name for *_, name in self.objects.mentions(caption)}

    def batches(self, *settings):
        parts = self.train, self.views, self.targets, self.objects
        return GroundedBatches(*parts, self.config(*settings))


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("planted"))


def test_a_region_belongs_to_the_box_that_fits_it_best():
    boxes, classes = np.array([[0, 0, 0.6, 0.6], [0.1, 0.1, 0.2, 0.2]]), np.array([7, 3])
    regions = [[0, 0, 0.5, 0.5], [0.1, 0.1, 0.22, 0.22], [0.62, 0, 0.72, 0.1], [0.9, 0.9, 1, 1]]
    assert owners(np.array(regions), boxes, classes).tolist() == [7, 3, 7, -1]


def test_backdoor_weights_even_out_a_words_contexts(world):
    def masses(power):
        weights = BackdoorWeights(world.targets, world.objects.boxed, len(world.vocabulary), power)
        fork, total = world.vocabulary.ids["fork"], {True: 0.0, False: 0.0}
        for image, classes in enumerate(world.objects.boxed):
            count = sum(text.count(fork) for text in world.targets[image])
            total[classes[world.objects.classes["cake"]]] += count * weights(classes, [fork])[0]
        return total[True], total[False]

    (usual, rare), (usual_after, rare_after) = masses(0), masses(1)
    assert usual / rare == pytest.approx(9)
    assert usual_after / rare_after < 2.5
    assert usual_after + rare_after == pytest.approx(usual + rare)


def test_a_swap_keeps_regions_and_words_in_step(world):
    random, pairs = np.random.default_rng(0), set()
    for image in range(len(world.train)):
        if example := world.source.swap(image, world.source.real(image), random):
            assert world.shown(example) == set(np.flatnonzero(example.classes))
            assert all(world.named(text) == world.shown(example) for text in example.captions)
            pairs.add(frozenset(world.shown(example)))
    seen = {frozenset(np.flatnonzero(classes)) for classes in world.objects.boxed}
    assert len(pairs - seen) > 20


def test_a_close_up_holds_one_object_and_no_word_of_another(world):
    random, texts = np.random.default_rng(0), set()
    for image in range(60):
        example = world.source.close_up(image, world.source.real(image), random)
        assert len(world.shown(example)) == 1
        assert [world.named(text) for text in example.captions] == [world.shown(example)] * 3
        texts.update(map(world.vocabulary.decode, example.captions))
    assert {"a bird flying", "a cake with"} <= texts


def test_a_batch_depends_on_the_epoch_and_not_on_batch_mates(world):
    batches = world.batches("xe.swap=1", "xe.closeup=0.5", "xe.backdoor=1")

    def targets(indices):
        return batches[indices].captions.targets.tolist()

    first = targets([3, 4, 5])
    assert first == targets([3]) + targets([4, 5])
    batches.epoch = 1
    assert first != targets([3, 4, 5])


def test_with_every_strength_at_zero_the_weights_are_those_of_plain_xe(world):
    ours = world.batches("xe.closeup=0", "xe.swap=0", "xe.backdoor=0")[[0, 1]].captions
    plain = Batches(world.train, world.views, world.targets)[[0, 1]].captions
    assert ours.targets.tolist() == plain.targets.tolist()
    assert ours.weights.tolist() == pytest.approx([1 / len(plain.targets)] * len(plain.targets))


def test_the_loss_weighs_each_word():
    model, (image,), caption = small_model(), random_images((3, 2)), [5, 6, 7]
    plain = CaptionBatch.of([[caption]])
    weighted = CaptionBatch(plain.inputs, plain.targets, torch.tensor([2.0, 0, 0.5]))
    logs = word_log_probabilities(model, image, caption).tolist()
    loss = CrossEntropy(0.0)(model, Batch([0], batch_of([image]), weighted)).loss
    assert loss.item() == pytest.approx(-2 * logs[0] - 0.5 * logs[2], 1e-5)


def test_the_reward_charges_for_absent_objects_and_pays_for_present_ones_once(world):
    config = SCSTConfig(absent_penalty=0.5, present_bonus=0.1)
    reward = GroundedReward(lambda images, _: np.ones(len(images)), world.objects, config)
    texts = ["a fork", "a fork with a fork", "a kite", "a kite with a fork", "a picture"]
    candidates = [[*world.vocabulary.encode(text), END] for text in texts]
    assert reward([0] * 5, candidates).tolist() == pytest.approx([1.1, 1.1, 0.5, 0.6, 1])


def test_evidence_follows_the_object_and_not_its_usual_partner(world):
    classifier = fit_classifier(world.train, world.views, world.objects, 1)
    fork, spoon = (world.objects.classes[name] for name in ("fork", "spoon"))
    swapped = [i for i in world.splits["test"] if i.file.startswith("val-swapped")]
    logits = classifier(world.views.batch([swapped[0].id, swapped[3].id]))
    assert logits[0, fork] > logits[1, fork]
    assert logits[1, spoon] > logits[0, spoon]
    assert classifier.words[world.vocabulary.ids["woman"]] == world.objects.classes["person"]


def test_photos_that_the_boxes_leave_out_are_no_evidence_of_absence(world, tmp_path):
    boxes = json.loads(world.files.instances.read_text())
    boxes["images"] = boxes["images"][:30]
    boxes["annotations"] = [each for each in boxes["annotations"] if each["image_id"] <= 30]
    path = save_json(tmp_path / "some.json", boxes)
    objects = TrainingObjects(path, world.train, world.vocabulary)
    assert objects.labelled.tolist() == list(range(30))
    classifier = fit_classifier(world.train, world.views, objects, 1)
    logits = classifier(world.views.batch([image.id for image in world.train]))
    assert (logits > 0).tolist() == world.objects.present.tolist()


def test_the_check_lowers_a_captions_score_by_the_cost_of_its_doubtful_objects():
    model, images = small_model("paper", 8), random_images((3, 2), (2, 4))
    # Word 4 names class 0, and word 5 class 1, or after word 6 class 0.
    words, phrases = torch.tensor([2, 2, 2, 2, 0, 1, 2, 2]), torch.tensor([[6, 5, 0]])
    parts = {"weight": (2, 12), "bias": (2, 2), "mix": (4,), "offset": (2,)}
    tensors = {name: torch.randn(shape) for name, shape in parts.items()}
    classifier = ObjectClassifier(**tensors, words=words, phrases=phrases)
    doubts = classifier.doubts(classifier(batch_of(images)), 0.3)
    found = ensemble_search([(model, batch_of(images))], 30, 3, n_best=30, processors=[doubts])
    for image, hypotheses in zip(images, found, strict=True):
        costs = [*(-0.3 * classifier(batch_of([image]))[0].sigmoid().log()).tolist(), 0]
        for ids, score in hypotheses:
            named = [0 if ids[k - 1 : k + 1] == [6, 5] else words[i] for k, i in enumerate(ids)]
            plain = word_log_probabilities(model, image, ids).sum().item()
            assert score == pytest.approx(plain - sum(costs[k] for k in named), abs=1e-4)


def test_both_stages_train_and_keep_the_evidence_and_refuse_other_boxes(world, tmp_path):
    steps = ["xe.max_steps=3", "scst.max_steps=1", "decode.max_words=6", f"out={tmp_path}"]
    strengths = [
        "xe.closeup=1",
        "xe.swap=0.5",
        "xe.backdoor=1",
        "scst.absent_penalty=1",
    ]
    config = world.config(*steps, *strengths, "decode.check=1")
    for stage in ("xe", "scst"):
        train(config, stage)
    first, second = (Checkpoint.load(Path(config.out, s, "best.pt")) for s in ("xe", "scst"))
    assert torch.equal(additions(first).classifier.weight, additions(second).classifier.weight)
    boxes = json.loads(world.files.instances.read_text())
    boxes["annotations"][0]["bbox"][0] += 1
    config.data.instances = str(save_json(tmp_path / "moved.json", boxes))
    with pytest.raises(InputError, match=r"the boxes in .*moved\.json"):
        train(config, "xe")
    boxes["annotations"] = []
    save_json(tmp_path / "moved.json", boxes)
    with pytest.raises(InputError, match=r"moved\.json: no boxes for the training images"):
        train(config, "xe")


def test_its_strengths_do_not_bind_a_run_without_it(world, tmp_path):
    plain = ["grounded=false", "xe.max_steps=1", "decode.max_words=3", f"out={tmp_path}"]
    assert train(world.config(*plain), "xe") == train(world.config(*plain, "xe.swap=1"), "xe")


def test_a_part_at_strength_zero_does_no_work(world, tmp_path, monkeypatch):
    settings = ["xe.max_steps=1", "scst.max_steps=1", "decode.max_words=3", f"out={tmp_path}"]
    monkeypatch.delattr(BackdoorWeights, "__init__")
    monkeypatch.delattr(GroundedReward, "__call__")
    assert not world.batches("xe.closeup=1").source.donors
    assert world.batches("xe.swap=0.1").source.donors
    for stage in ("xe", "scst"):
        assert train(world.config(*settings, "xe.closeup=1"), stage)[-1]["step"] == 1


def test_without_boxes_the_evidence_is_learned_from_the_captions(world):
    objects = TrainingObjects(None, world.train, world.vocabulary)
    classifier = fit_classifier(world.train * 4, world.views, objects, 0)
    odds = classifier(world.views.batch([image.id for image in world.train]))
    for word in ("fork", "cake", "kite"):
        named = torch.tensor([word in " ".join(i.tokenized).split() for i in world.train])
        ours = odds[:, classifier.words[world.vocabulary.ids[word]]]
        assert ours[named].median() > 0 > ours[~named].median()


def test_a_word_list_gives_the_objects_and_without_any_there_is_no_check(world, tmp_path, caplog):
    def trained(name, words):
        (tmp_path / "words.txt").write_text(words)
        settings = [f"out={tmp_path / name}", f"data.object_words={tmp_path / 'words.txt'}"]
        settings += ["data.instances=null", "data.objects=captions", "xe.max_steps=1"]
        train(load_config("small", [*world.settings, *settings, "grounded=true"]), "xe")
        return additions(Checkpoint.load(tmp_path / name / "xe/best.pt")).classifier

    classifier = trained("ours", "cutlery, fork, spoon\nvehicle, car")
    assert len(classifier.offset) == 2
    assert trained("none", "lathe") is None
    assert "no object penalty" in caplog.text
