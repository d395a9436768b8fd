"""Build `.conda/` from environment.yml, if it is missing or the file has changed.

With an NVIDIA driver it asks for the CUDA builds by name, unless CPU=1 is set.
Runs on any Python from 3.9, with micromamba, mamba or conda, or else with py-rattler.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SPEC = ROOT / "environment.yml"
PREFIX = ROOT / ".conda"
# What the environment was built from, written last.
STAMP = PREFIX / "built-from.yml"
NO_CUDA = """There is an NVIDIA driver, but the CUDA builds could not be installed; see above.
- If they need a newer CUDA than `nvidia-smi` shows, update the driver.
- Or use pip's torch, as docs/development.md describes.
- Or choose the CPU builds, with CPU=1 on each make command or in the environment."""
BOOTSTRAP = ROOT / ".conda-tools"
# conda-forge's builds of these are too old, or do not solve beside detectron2's. Their makers'
# wheels stand alone. Its Pillow lacks AVIF.
FROM_PIP = ("chardet>=7.8", "pillow-avif-plugin", "pillow-heif==1.1.1", "pyarrow")
# These come with what they need. `datasets` is for a test.
WHOLE_FROM_PIP = ("datasets", "py-rattler", "py3langid>=0.4", "spacy>=3.8,<3.9")


def call(*command: str | Path) -> None:
    print("+", *command, flush=True)
    subprocess.run([str(part) for part in command], check=True, cwd=ROOT)


def wants_cuda() -> bool:
    if os.environ.get("CPU", "0") not in ("", "0"):
        return False
    if "CONDA_OVERRIDE_CUDA" in os.environ:
        return bool(os.environ["CONDA_OVERRIDE_CUDA"])
    # Containers often have the program without a driver behind it.
    program = shutil.which("nvidia-smi")
    return bool(program and not subprocess.run([program, "-L"], capture_output=True).returncode)


def wanted_spec(cuda: bool) -> str:
    """Left to itself, the solver falls back to CPU builds without a word."""
    build = "cuda*" if cuda else "cpu*"
    pinned = re.sub(r"(?m)^(  - pytorch)>=(\S+)$", rf"\1 >=\2 {build}", SPEC.read_text())
    pinned = re.sub(r"(?m)^(  - torchvision)$", rf"\1 * {build}", pinned)
    pinned = re.sub(r"(?m)^(  - detectron2)=(\S+)$", rf"\1 \2.* {build}", pinned)
    # So that a change to these builds again too.
    return f"{pinned}# From pip: {' '.join(FROM_PIP + WHOLE_FROM_PIP)}\n"


def solve_with_client(spec: Path) -> bool:
    exists = (PREFIX / "conda-meta" / "history").exists()
    if client := shutil.which("micromamba"):
        # Not quiet, as it would then hide why a solve failed.
        call(client, "install" if exists else "create", "-y", "-p", PREFIX, "-f", spec)
    elif client := shutil.which("mamba") or shutil.which("conda"):
        os.environ.update(CONDA_ALWAYS_YES="true", MAMBA_ALWAYS_YES="true")
        call(client, "env", "update" if exists else "create", "-q", "-p", PREFIX, "-f", spec)
    return client is not None


def solve_with_rattler() -> None:
    """Runs inside the bootstrap environment, which has py-rattler and PyYAML."""
    import asyncio

    import rattler
    import yaml

    spec = yaml.safe_load(wanted_spec(wants_cuda()))
    channels = [name for name in spec["channels"] if name != "nodefaults"]

    async def build() -> None:
        # The virtual packages include __cuda, which the CUDA builds need.
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(channels, spec["dependencies"], virtual_packages=machine)
        await rattler.install(records, PREFIX, show_progress=sys.stderr.isatty())

    asyncio.run(build())


def solve(spec: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, SPEC.name)).write_text(spec)
        if solve_with_client(file):
            return
    python = BOOTSTRAP / "bin" / "python"
    call(sys.executable, "-m", "venv", "--clear", BOOTSTRAP)
    call(python, "-m", "pip", "install", "-q", "py-rattler", "pyyaml")
    call(python, Path(__file__).resolve(), "--rattler")
    shutil.rmtree(BOOTSTRAP)


def main() -> None:
    spec, built = wanted_spec(cuda := wants_cuda()), STAMP.read_text() if STAMP.exists() else ""
    # On a node without a driver, the CUDA builds of a shared folder are kept.
    if built == spec or (built == wanted_spec(True) and "CPU" not in os.environ):
        return
    try:
        solve(spec)
    except subprocess.CalledProcessError:
        if cuda:
            sys.exit(NO_CUDA)
        raise
    pip = (PREFIX / "bin" / "python", "-m", "pip")
    call(*pip, "install", "-q", "--no-deps", *FROM_PIP)
    call(*pip, "install", "-q", *WHOLE_FROM_PIP)
    call(*pip, "install", "-q", "--no-deps", "--no-build-isolation", "--editable", ".")
    STAMP.write_text(spec)


if __name__ == "__main__":
    try:
        solve_with_rattler() if sys.argv[1:] == ["--rattler"] else main()
    except subprocess.CalledProcessError as error:
        sys.exit(
            f"Could not build {PREFIX}: the last command ended with status {error.returncode}."
        )
