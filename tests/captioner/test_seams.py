"""A plug-in can use each of the seams through which `ciic` joins the captioner."""

import json
from dataclasses import dataclass

import pytest

import captioner
from captioner.data.caption_files import read_captions
from captioner.data.store import FeatureStore
from captioner.training.trainer import train
from ciic import plugins

pytestmark = pytest.mark.usefixtures("plug_in")


def test_a_reader_serves_every_command(cli, tmp_path):
    @plugins.READERS.register("arrows")
    def read(path):
        if path.suffix != ".arrows":
            return None
        pairs = (line.split(" -> ") for line in path.read_text().splitlines())
        return [plugins.captioned(name, name, "", [caption]) for name, caption in pairs]

    (tmp_path / "r.arrows").write_text("a.jpg -> A red cup.\nb.jpg -> A dog.")
    (tmp_path / "r.json").write_text(json.dumps([{"image_id": "a.jpg", "caption": "a red cup"}]))
    assert read_captions(tmp_path / "r.arrows")[0].tokenized == ("a red cup",)
    files = ["--results", tmp_path / "r.json", "--references", tmp_path / "r.arrows"]
    assert cli("evaluate", *files, "--json").json["scores"]["ROUGE-L"] == 100


def test_a_hook_stores_what_a_processor_and_a_ranker_use(configure, stores):
    @dataclass
    class Favourite(plugins.Extra):
        word: str

        def payload(self):
            return {"favourite": self.word}

    @plugins.EXTRAS.register("favourite")
    def stored(saved):
        return Favourite(saved["favourite"]) if "favourite" in saved else None

    @plugins.HOOKS.register("favourite")
    class Choose(plugins.StageHook):
        def prepare(self, state, views, digests):
            state.extras["favourite"] = Favourite("cake")

    train(config := configure("xe.max_steps=2"), "xe")
    model = captioner.load(config.out)
    views = [FeatureStore(stores / f"{name}.h5") for name in ("primary", "iod")]
    regions = [store.features(store.ids[0]) for store in views]
    assert set(model.caption(*regions).split()) != {"cake"}

    @dataclass
    class Prefer(plugins.ScoreProcessor):
        word: int

        def apply(self, scores, said):
            scores[..., self.word] += 100

    @plugins.PROCESSORS.register("favourite")
    def prefer(task):
        (checkpoint,) = task.checkpoints
        word = checkpoint.vocabulary.ids[checkpoint.extras["favourite"].word]
        return lambda members: Prefer(word)

    assert model.caption(*regions).split()[:3] == ["cake"] * 3

    class Count(plugins.Ranker):
        needs_whole_beam = True

        def __call__(self, batch, found):
            return [[plugins.Candidate(f"one of {len(beam)}", 0)] for beam in found]

    plugins.RANKERS.register("count")(lambda task: Count())
    assert model.caption(*regions, beam_size=4) == "one of 4"
