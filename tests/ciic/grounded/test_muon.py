import pytest
import torch

from ciic.grounded.muon import Muon


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_it_steps_as_torchs_own(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = start.clone(), start.clone()
    reference = torch.optim.Muon([theirs], weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    optimiser = Muon([ours], 0.1)
    for grad in torch.randn(3, *shape):
        ours.grad, theirs.grad = grad, grad.clone()
        optimiser.step()
        reference.step()
    assert (ours - theirs).norm() < 0.05 * (theirs - start).norm()
