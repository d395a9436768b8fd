"""Every tensor is on the right device, by the simulation of tests/simulated_device.py."""

import pytest
import torch

import ciic
from captioner.checkpoint import Checkpoint
from captioner.data.batches import Views
from captioner.generation.decoding import Decoding
from captioner.generation.inference import Search
from captioner.training.trainer import train
from ciic.formats.annotations import read_splits

from .encoders import save_detector, save_encoder
from .simulated_device import DEVICE, Placement, simulated_gpu

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
ON_GPU = [f"device={DEVICE}", "data.workers=0"]


def test_the_simulation_catches_what_a_gpu_would():
    with simulated_gpu():
        here = torch.ones(3)
        there = here.to(DEVICE)
        assert ((there * 2 + here[0]).device, there.cpu().is_cpu) == (DEVICE, True)
        assert there[here.long()].is_cuda
        for mistake in (
            lambda: here + there,
            lambda: torch.cat([torch.zeros(1, device=DEVICE), here]),
            lambda: here[there.long()],
            lambda: there.exp().numpy(),
            lambda: torch.rand(1, device=DEVICE, generator=torch.Generator()),
        ):
            with pytest.raises((RuntimeError, TypeError)):
                mistake()


class Watched(Placement):
    """Counts the types of linear layers' results, and the reads from the device."""

    def __init__(self):
        super().__init__()
        self.types, self.reads = set(), 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        name = getattr(function, "__name__", "")
        if name in ("cpu", "item", "tolist", "__bool__", "__float__", "__int__", "nonzero"):
            self.reads += self.holds(arguments[0])
        result = super().__torch_function__(function, types, arguments, options)
        if name == "linear" and self.holds(result):
            self.types.add(result.dtype)
        return result


@pytest.mark.parametrize(("search", "precision"), [("beam", "auto"), ("sample", "float32")])
def test_training_and_a_resume(configure, scenes, search, precision):
    settings = [*ON_GPU, f"scst.search={search}", "scst.max_steps=1", "decode.consensus=both"]
    settings += [f"precision={precision}"]
    settings += ["grounded=true", f"data.instances={scenes.instances}"]
    with simulated_gpu(Watched()) as gpu:
        for stage, steps in (("xe", 1), ("xe", 2), ("scst", 2)):
            history = train(configure(*settings, f"xe.max_steps={steps}"), stage)
    assert (len(history), gpu.calls > 1000) == (1, True)
    assert (torch.bfloat16 in gpu.types) == (precision == "auto")


@pytest.mark.parametrize("kind", ["neighbours", "learned"])
def test_consensus_reads_from_the_device_twice_a_batch_and_nothing_is_encoded_twice(
    configure, scenes, kind
):
    grounded = ["grounded=true", f"data.instances={scenes.instances}", "xe.max_steps=1"]
    train(config := configure(*grounded, "decode.consensus=learned"), "xe")
    views, encodings, reads = Views(config), [], {}
    images = views.batch([image.id for image in read_splits(scenes.karpathy)["val"]])
    with simulated_gpu(Watched()) as gpu:
        checkpoint = Checkpoint.load(f"{config.out}/xe/best.pt")
        checkpoint.model.to(DEVICE).encoder.register_forward_hook(lambda *_: encodings.append(1))
        for each in (kind, "none", kind, "both"):
            search, gpu.reads = Search([checkpoint], Decoding(8, 8, consensus=each)), 0
            search.alternatives(images)
            reads[each] = gpu.reads
    # For the neighbours, and for the evidence of nouns.
    assert (reads[kind] - reads["none"], len(encodings)) == (2, 4)


@pytest.mark.parametrize("encoder", [False, True])
def test_extraction_fine_tuning_search_and_consensus(scenes, tmp_path, encoder):
    settings = [
        *ON_GPU,
        "xe.max_steps=2",
        "scst.skip=true",
        "primary.grid=2",
        "decode.consensus=both",
    ]
    if encoder:
        save_encoder(tmp_path / "encoder")
        settings += [
            f"primary.backbone={tmp_path}/encoder",
            "primary.whole=true",
            "model.whole=true",
        ]
    settings += ["grounded=true", "data.objects=captions"]
    data, photos = (scenes.karpathy, scenes.images), sorted(scenes.images.glob("test_*"))
    with simulated_gpu() as gpu:
        ciic.fit(*data, out=tmp_path / "run", preset="tiny", overrides=settings)
        model = ciic.fit(
            *data, out=tmp_path / "new", from_model=tmp_path / "run", overrides=settings[:3]
        )
        found = model.caption(photos, consensus="none", banned="a cup,the", no_repeat=2)
        assert len(model.describe(photos, top_p=0.9)) == 6
        assert model.audit(photos[0], objects={"cup": [[0, 0, 50, 50]]})["caption"]
    assert gpu.calls > 1000
    assert found == ciic.load(tmp_path / "new").caption(
        photos, consensus="none", banned="a cup,the", no_repeat=2
    )


def test_the_detectors_view(fitted):
    photos = sorted(fitted.scenes.images.glob("test_*"))
    with simulated_gpu() as gpu:
        found = ciic.load(fitted.run, device=str(DEVICE)).caption(photos)
    assert (found, gpu.calls > 1000) == (ciic.load(fitted.run).caption(photos), True)


def test_verification(scenes, tmp_path):
    options = {"detector": save_detector(tmp_path / "owl")}
    results = {"test_00000.png": "a cup and a lamp"}
    with simulated_gpu() as gpu:
        (found,) = ciic.verify(results, scenes.images, device=str(DEVICE), **options)["photos"]
    assert (len(found["objects"]), gpu.calls > 100) == (2, True)
