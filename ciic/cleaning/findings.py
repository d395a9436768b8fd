"""What a verification has found so far, kept small enough for millions of captions."""

import array
import heapq
import logging
from collections import Counter

import numpy as np

from captioner.errors import counted

from .checking import Checker, Record, doubts
from .estimates import estimate_rates

logger = logging.getLogger(__name__)

MOST_SHOWN = 500


class Findings:
    def __init__(self, checker: Checker) -> None:
        self.threshold, self.panel = checker.threshold, checker.panel
        names = ("captions", "errors", "problems", "empty", "without_objects", "doubtful")
        self.counts = Counter(dict.fromkeys(names, 0))
        self.doubted, self.unchecked = Counter[str](), Counter[str]()
        self.problems = Counter[str]()
        self.errors: list[str] = []
        # For each of a caption's COCO objects: the caption's number, its chance and its mentions.
        self._named = array.array("d")
        self._worst: list[tuple[float, int, Record]] = []
        self._summary: Record | None = None

    def add(self, record: Record) -> None:
        row = self.counts["captions"] + self.counts["errors"]
        if "error" in record:
            self.counts["errors"] += 1
            self.errors += [f"{record['image_id']}: {record['error']}"][
                : MOST_SHOWN - len(self.errors)
            ]
            return
        found, objects = doubts(record, self.threshold), record["objects"]
        self.counts.update(
            captions=1,
            empty=int(not record["caption"].strip()),
            problems=int("problem" in record),
            without_objects=int(not objects),
            doubtful=int(bool(found)),
        )
        self.doubted.update(str(each.get("kind", each["name"])) for each in found)
        self.problems.update([record["problem"]] if "problem" in record else [])
        self.unchecked.update(record["unchecked"])
        for each in (each for each in objects if each["class"] and each["box"]):
            self._named.extend(
                [
                    self.counts["captions"] - self.counts["problems"] - 1,
                    each["probability"],
                    len(each["spans"]),
                ]
            )
        least = min(
            (each["probability"] for each in doubts(record, 2)),
            default=0 if "problem" in record else 2,
        )
        push = heapq.heappush if len(self._worst) < MOST_SHOWN else heapq.heappushpop
        push(self._worst, (-least, -row, record))

    def most_doubtful(self) -> list[tuple[int, Record]]:
        """At most `MOST_SHOWN` records, each with its number among the results."""
        return [(-row, record) for _, row, record in sorted(self._worst, reverse=True)]

    def summary(self) -> Record:
        if self._summary is None:
            self._summary = self._summarised()
        return self._summary

    def _summarised(self) -> Record:
        panel = self.panel
        if problems := ", ".join(f"{name} ({n})" for name, n in self.problems.most_common()):
            logger.warning(
                "%s could not be checked: %s.", counted(self.problems.total(), "caption"), problems
            )
        rates: Record = {"scores": {}, "intervals": {}}
        if count := self.counts["captions"] - self.counts["problems"]:
            named = np.array(self._named).reshape(-1, 3)
            rates = estimate_rates(named, count, panel.calibration.share)
        note = f"The rates are a model's estimate ({panel.identity}), not people's labels."
        if not panel.judge:
            note += " Without a judge, only objects are checked."
        if not panel.calibrated:
            note += " It is not calibrated: its scores rank claims, but are no probabilities."
            note += " `ciic calibrate` fits them."
        return rates | {
            "counts": dict(self.counts),
            "threshold": self.threshold,
            "doubted": dict(self.doubted.most_common(50)),
            "unchecked": dict(self.unchecked.most_common(50)),
            "problems": dict(self.problems),
            "detector": panel.detector.identity,
            "judge": panel.judge and panel.judge.identity,
            "calibrated": panel.calibrated,
            "note": note,
        }
