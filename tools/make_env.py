"""Build `.conda/` from environment.yml, if it is missing or the file has changed.

Runs on any Python from 3.9, with micromamba, mamba or conda, or else with py-rattler.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SPEC = ROOT / "environment.yml"
PREFIX = ROOT / ".conda"
# A copy of the file that the environment was built from, written last.
STAMP = PREFIX / "built-from.yml"
BOOTSTRAP = ROOT / ".conda-tools"
# conda-forge's builds of these do not solve beside detectron2's. Their makers' wheels stand alone.
FROM_PIP = ("pillow-heif==1.1.1", "pyarrow")


def call(*command: str | Path) -> None:
    print("+", *command, flush=True)
    subprocess.run([str(part) for part in command], check=True, cwd=ROOT)


def solve_with_client() -> bool:
    exists = (PREFIX / "conda-meta" / "history").exists()
    if client := shutil.which("micromamba"):
        call(client, "install" if exists else "create", "-q", "-y", "-p", PREFIX, "-f", SPEC)
    elif client := shutil.which("mamba") or shutil.which("conda"):
        os.environ.update(CONDA_ALWAYS_YES="true", MAMBA_ALWAYS_YES="true")
        call(client, "env", "update" if exists else "create", "-q", "-p", PREFIX, "-f", SPEC)
    return client is not None


def solve_with_rattler() -> None:
    """Runs inside the bootstrap environment, which has py-rattler and PyYAML."""
    import asyncio

    import rattler
    import yaml

    spec = yaml.safe_load(SPEC.read_text())
    channels = [name for name in spec["channels"] if name != "nodefaults"]

    async def build() -> None:
        # The virtual packages include __cuda, which selects the CUDA builds.
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(channels, spec["dependencies"], virtual_packages=machine)
        await rattler.install(records, PREFIX, show_progress=sys.stderr.isatty())

    asyncio.run(build())


def main() -> None:
    if STAMP.exists() and STAMP.read_bytes() == SPEC.read_bytes():
        return
    if not solve_with_client():
        python = BOOTSTRAP / "bin" / "python"
        call(sys.executable, "-m", "venv", "--clear", BOOTSTRAP)
        call(python, "-m", "pip", "install", "-q", "py-rattler", "pyyaml")
        call(python, Path(__file__).resolve(), "--rattler")
        shutil.rmtree(BOOTSTRAP)
    pip = (PREFIX / "bin" / "python", "-m", "pip")
    call(*pip, "install", "-q", "--no-deps", *FROM_PIP)
    call(*pip, "install", "-q", "--no-deps", "--no-build-isolation", "--editable", ".")
    shutil.copyfile(SPEC, STAMP)
    # The solver falls back to CPU builds without a word, as when the driver is too old.
    if shutil.which("nvidia-smi") and not any(PREFIX.glob("conda-meta/pytorch-*cuda*.json")):
        print(
            "warning: this machine has an NVIDIA driver, but the environment has no CUDA build of "
            "PyTorch. See docs/development.md.",
            file=sys.stderr,
        )


if __name__ == "__main__":
    try:
        solve_with_rattler() if sys.argv[1:] == ["--rattler"] else main()
    except subprocess.CalledProcessError as error:
        sys.exit(
            f"Could not build {PREFIX}: the last command ended with status {error.returncode}."
        )
