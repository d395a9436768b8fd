"""Running pycocoevalcap's jars with a timeout. A failure makes only that metric unavailable."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import MetricUnavailable

# With decimal commas METEOR prints numbers that cannot be read back.
_LOCALE = (
    *("-Duser.language=en", "-Duser.country=US"),
    *("-Duser.language.format=en", "-Duser.country.format=US"),
    "-Dfile.encoding=UTF-8",
)
_INSTALL_JAVA = "`conda install -c conda-forge openjdk=11` installs one that suits."
_START_SECONDS = 300


def find_jar(name: str) -> Path:
    """A file of the pycocoevalcap package, such as meteor/meteor-1.5.jar."""
    package = importlib.util.find_spec("pycocoevalcap")
    for folder in (package and package.submodule_search_locations) or ():
        if (path := Path(folder, name)).is_file():
            return path
    raise MetricUnavailable(f"{name} is not installed. Run `pip install pycocoevalcap`.")


def find_java(oldest: int = 6, newest: int = sys.maxsize) -> str:
    """The first Java of a fitting version: on the PATH, in this environment, or in JAVA_HOME."""
    unfit = []
    for java in dict.fromkeys(_installed()):
        try:
            output = _run([java, "-version"], _START_SECONDS).stderr
        except MetricUnavailable as error:
            unfit.append(f"{java}: {error}")
            continue
        # Java 8 calls itself 1.8.
        version = re.search(r'version "(?:1\.)?(\d+)', output)
        if version and oldest <= int(version[1]) <= newest:
            return java
        unfit.append(f"{java} is version {version[1] if version else 'unknown'}.")
    wanted = "Java" if newest == sys.maxsize else f"Java {oldest} to {newest}"
    found = " ".join(unfit) or "None is on the PATH."
    raise MetricUnavailable(f"It needs {wanted}. {found} {_INSTALL_JAVA}")


def run_java(java: str, arguments: Sequence[str], folder: Path, work: float, text: str = "") -> str:
    """Feed `text` to a Java program in `folder` and return its output. `work` is in seconds."""
    return _run([java, *_LOCALE, *arguments], _START_SECONDS + work, folder, text).stdout


def _installed() -> Iterator[str]:
    homes = filter(None, (sys.prefix, os.environ.get("JAVA_HOME")))
    for path in (None, *(Path(home, "bin") for home in homes)):
        if java := shutil.which("java", path=path):
            yield str(Path(java).absolute())


def _run(
    command: Sequence[str], seconds: float, folder: Path | None = None, text: str = ""
) -> subprocess.CompletedProcess[str]:
    environment = dict(os.environ)
    if "_JAVA_OPTIONS" in environment:
        # It overrides the command line.
        environment["_JAVA_OPTIONS"] += " " + " ".join(_LOCALE)
    try:
        return subprocess.run(
            command,
            input=text,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            cwd=folder,
            env=environment,
            timeout=seconds,
            check=True,
        )
    except subprocess.TimeoutExpired as error:
        raise MetricUnavailable(f"Java was stopped after {seconds:.0f} seconds.") from error
    except subprocess.CalledProcessError as error:
        # A JVM that cannot start says so on standard output. Stack frames only bury the cause.
        lines = (error.stderr or error.stdout).splitlines()
        said = " ".join([line for line in lines if not line.startswith("\t")][-4:])[:600]
        raise MetricUnavailable(f"Java ended with status {error.returncode}: {said}") from error
    except OSError as error:
        raise MetricUnavailable(f"Java could not be started ({error.strerror}).") from error
