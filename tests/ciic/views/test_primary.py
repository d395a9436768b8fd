import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from captioner.errors import InputError
from captioner.storage.tensor_files import write_tensors
from ciic.views.primary import PrimaryView
from ciic.views.settings import PrimaryConfig

RGB = np.zeros((16, 24, 3), np.uint8)


def test_the_primary_view_is_a_resnets_last_map_with_each_cells_box(tmp_path):
    resnet = timm.create_model("resnet50", zero_init_last=False).eval()
    save_file(resnet.state_dict(), tmp_path / "resnet.safetensors")
    config = PrimaryConfig("resnet50.a1_in1k", str(tmp_path / "resnet.safetensors"), 64, 2)
    view = PrimaryView.create(config, "cpu")
    photo = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    square, wide = view([photo, RGB])

    mean, std = (torch.tensor(resnet.pretrained_cfg[key]) for key in ("mean", "std"))
    pixels = ((torch.from_numpy(photo) / 255 - mean) / std).permute(2, 0, 1)[None]
    expected = resnet.forward_features(pixels)[0].detach()
    assert square.features.shape == (4, 2048)
    np.testing.assert_allclose(
        square.features[1], expected[:, 0, 1], atol=1e-4 * float(expected.max())
    )
    assert (wide.size, wide.boxes[1].tolist()) == ((24, 16), [12, 0, 24, 8])

    view.save(tmp_path / "view.pt")
    assert PrimaryView.load(tmp_path / "view.pt", "cpu").provenance == view.provenance


def test_a_runs_file_cannot_send_timm_to_an_address(tmp_path):
    content = {"config": {"backbone": "local-dir:somewhere"}, "weights": {}}
    write_tensors(tmp_path / "view.pt", "ciic-primary", 1, content)
    with pytest.raises(InputError, match="not one of timm's ResNets"):
        PrimaryView.load(tmp_path / "view.pt", "cpu")
