"""SPICE 1.0 (Anderson et al., 2016), through its jar and CoreNLP 3.6.0."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..errors import MetricUnavailable
from ..storage.cache import cache_folder
from .java import find_jar, find_java, run_java
from .tally import Tally, ratio

CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
_SECONDS_PER_CAPTION = 1.0


class Spice:
    """Raises `MetricUnavailable` if it cannot run."""

    VERSION = "1.0"

    def __init__(self) -> None:
        # Its report is written by a JavaScript engine that later Javas lack.
        jar, self.java = find_jar("spice/spice-1.0.jar"), find_java(8, 13)
        # pycocoevalcap's own download lands in its lib folder.
        for folder in (cache_folder("spice"), jar.parent / "lib"):
            if all((folder / name).is_file() for name in CORENLP_JARS):
                # The jar's manifest names its other libraries.
                self.classes = [jar, *(folder.absolute() / name for name in CORENLP_JARS)]
                return
        raise MetricUnavailable(
            f"CoreNLP's models are not in {cache_folder('spice')}. Run `ciic download spice`."
        )

    def __call__(self, candidates: Sequence[str], references: Sequence[Sequence[str]]) -> Tally:
        """Captions are tokens joined by spaces."""
        items = [
            {"image_id": number, "test": ours, "refs": list(group)}
            for number, (ours, group) in enumerate(zip(candidates, references, strict=True))
        ]
        program = ["-cp", os.pathsep.join(map(str, self.classes)), "edu.anu.spice.SpiceScorer"]
        options = ["in.json", "-out", "out.json", "-silent"]
        seconds = _SECONDS_PER_CAPTION * (len(items) + sum(map(len, references)))
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "in.json").write_text(json.dumps(items))
            run_java(self.java, ["-Xmx8G", *program, *options], Path(folder), seconds)
            try:
                report = json.loads(Path(folder, "out.json").read_bytes())
                found = {item["image_id"]: float(item["scores"]["All"]["f"]) for item in report}
                return ratio("SPICE", [found[number] for number in range(len(items))])
            except (OSError, LookupError, TypeError, ValueError) as error:
                raise MetricUnavailable(
                    f"The jar left no score for every image ({error!r})."
                ) from error
