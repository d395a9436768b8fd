"""How long a report of many photos takes to write, to open and to search. It needs Chromium.

python benchmarks/report.py --images photos
"""

import argparse
import itertools
import json
import shutil
import tempfile
import time
from pathlib import Path
from random import Random

from selenium import webdriver

from ciic.cli import main
from ciic.views.photos import find_photos

_WORDS = ("a", "man", "dog", "on", "the", "red", "bus", "with", "fork", "table", "near", "kite")
# In milliseconds, with the layout that follows.
_TIMED = """const start = performance.now(), box = document.getElementById(arguments[0]);
box[arguments[1]] = arguments[2];
box.dispatchEvent(new Event(arguments[3]));
document.body.getBoundingClientRect();
return performance.now() - start;"""


def write_page(photos: Path, count: int, folder: Path) -> float:
    """Two systems' captions of random words, for the photos taken in turn. Returns the seconds."""
    random, files = Random(0), itertools.islice(itertools.cycle(find_photos(photos)), count)
    images = [{"id": k, "file_name": str(f.relative_to(photos))} for k, f in enumerate(files)]

    def captions(each: int) -> list[dict[str, object]]:
        ids = [k for k in range(count) for _ in range(each)]
        return [{"image_id": k, "caption": " ".join(random.choices(_WORDS, k=10))} for k in ids]

    contents = {"references": {"images": images, "annotations": captions(5)}}
    for name, content in (*contents.items(), ("a", captions(1)), ("b", captions(1))):
        (folder / name).write_text(json.dumps(content))
    given = ["--references", folder / "references", "--images", photos]
    given += ["--results", folder / "a", folder / "b", "--out", folder / "page.html"]
    start = time.perf_counter()
    if status := main(["report", *map(str, given)]):
        raise SystemExit(status)
    return time.perf_counter() - start


def browse(page: Path) -> dict[str, float]:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    for flag in ("--headless", "--no-sandbox", "--disable-background-networking"):
        options.add_argument(flag)
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as browser:
        start = time.perf_counter()
        browser.get(page.as_uri())
        return {
            "open_s": time.perf_counter() - start,
            "sort_ms": browser.execute_script(_TIMED, "sort", "selectedIndex", 1, "change"),
            "search_ms": browser.execute_script(_TIMED, "search", "value", "red bus", "input"),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--count", type=int, default=5000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        seconds, page = (
            write_page(args.images, args.count, Path(scratch)),
            Path(scratch, "page.html"),
        )
        figures = {"write_s": seconds, "megabytes": page.stat().st_size / 1e6, **browse(page)}
    print(json.dumps(figures, indent=1))
