import re

import pytest
import torch

from ciic.checkup import checks, report


def test_the_cpu_form_runs_every_check(cli, tmp_path):
    done = cli("gpu-check", "--device", "cpu", "--quick", "--out", tmp_path / "report.txt")
    text = (tmp_path / "report.txt").read_text()
    assert done.status == 0, text
    passed = re.findall(r"(?m)^(\w+) \(\d+ s\) passed", text)
    assert set(report.CHECKS) - set(passed) <= {"mixed_precision"}


def test_a_failure_is_reported_without_paths_and_the_rest_goes_on(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "CHECKS", ("same_as_cpu", "benchmark"))
    monkeypatch.setattr(checks.Checks, "benchmark", lambda _: "fast")
    assert cli("gpu-check", "--device", "cpu", "--quick", "--out", tmp_path / "r.txt").status == 1
    text = (tmp_path / "r.txt").read_text()
    assert re.search(r"(?s)same_as_cpu .* FAILED: .*no such run folder.*passed: fast", text)
    assert '"/' not in text


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_does_not_pass_on_the_cpu_instead(cli):
    done = cli("gpu-check")
    assert (done.status, "--device cpu" in done.err) == (2, True)
