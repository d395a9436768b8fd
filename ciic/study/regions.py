"""The paper's Figure 6: do the interventional detector's features tell confounded classes apart?"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.metrics import pairwise_distances, silhouette_samples

from captioner.data.splits import every
from captioner.errors import InputError
from captioner.metrics.tally import RESAMPLES, Array, interval, ratio, resample
from captioner.storage.writing import write_json

from ..formats.instances import read_instances
from ..scores.tables import Table
from ..views.photos import load_photo
from .design import Design
from .display import BLUE, ORANGE, save

Pair = tuple[str, str]
# By class: a photo's id and an XYXY box in it.
Boxes = dict[str, list[tuple[str, list[float]]]]
# Trained equally long, so that only Eq. 3 differs.
DETECTORS = {"plain": "plain-detector", "interventional": "iod"}
_MOST_BOXES, _LEAST_PHOTOS = 200, 3


def choose_boxes(design: Design, pairs: Sequence[Pair]) -> Boxes:
    """For each class, photo ids and XYXY boxes that no detector was trained on."""
    subject = design.subject
    instances = read_instances(subject.boxes("--pairs"))
    held_out = [*subject.splits["val"], *subject.splits["test"]]
    boxed = instances.match(held_out, every(subject.splits))
    chosen = {}
    for name in dict.fromkeys(name for pair in pairs for name in pair):
        found = [
            (image_id, [x, y, x + w, y + h])
            for image_id, image in boxed.items()
            for (x, y, w, h), label, crowd in image.boxes
            if instances.class_names[label] == name and not crowd
        ]
        if len({image_id for image_id, _ in found}) < _LEAST_PHOTOS:
            raise InputError(
                f"{subject.instances}: fewer than {_LEAST_PHOTOS} val and test photos have a box "
                f"of {name!r}. Choose other --pairs."
            )
        chosen[name] = Random(0).sample(found, min(len(found), _MOST_BOXES))
    return chosen


def compare_regions(
    design: Design, pairs: Sequence[Pair], boxes: Boxes | None = None
) -> dict[str, Any]:
    """Write regions.png and regions.json, and return the latter."""
    boxes, stages = boxes or choose_boxes(design, pairs), design.stages()
    rows = [(name, *box) for name, found in boxes.items() for box in found]
    classes, photo_ids = (np.array([row[k] for row in rows]) for k in (0, 1))
    photos, features = stages.photos(), {}
    for title, name in DETECTORS.items():
        detector = stages.detector(name).detector
        # Each photo is needed once, so caching it would only leave files behind.
        stages.folder(name).clear_token_cache()
        by_row: dict[int, Array] = {}
        for image_id in np.unique(photo_ids):
            here = np.flatnonzero(photo_ids == image_id)
            found = detector.features_in(load_photo(photos[image_id]), [rows[k][2] for k in here])
            by_row.update(zip(here, found.float().cpu().numpy(), strict=True))
        features[title] = np.array([by_row[k] for k in range(len(rows))])
    report = {}
    for pair in pairs:
        ours = np.isin(classes, pair)
        each = {title: values[ours] for title, values in features.items()}
        counts = {name: len(boxes[name]) for name in pair}
        scores = separability(each, classes[ours] == pair[0], photo_ids[ours])
        report[":".join(pair)] = {"boxes": counts, **scores}
    _plot(features, classes, pairs, design.out / "regions.png")
    write_json(design.out / "regions.json", report)
    return report


def separability(features: Mapping[str, Array], first: Array, photos: Array) -> dict[str, Any]:
    """Two scores, each the mean of both classes' means, with paired intervals over photos.

    `Silhouette` is by cosine distance, times 100. `Neighbour` is the share of boxes whose nearest
    box in another photo has their class.
    """
    photo = np.unique(photos, return_inverse=True)[1]
    scores: dict[str, Any] = {"Silhouette": {}, "Neighbour": {}}
    draws: dict[str, list[Array]] = {name: [] for name in scores}
    for title, values in features.items():
        distances = pairwise_distances(values, metric="cosine")
        nearest = np.where(photo[:, None] == photo, np.inf, distances).argmin(axis=1)
        silhouettes = silhouette_samples(distances, first, metric="precomputed")
        for name, by_box in (("Silhouette", silhouettes), ("Neighbour", first[nearest] == first)):
            tallies = [
                ratio(side, np.bincount(photo, by_box * m), np.bincount(photo, m), empty=np.nan)
                for side, m in (("first", first), ("second", ~first))
            ]
            scores[name][title] = 50 * float(by_box[first].mean() + by_box[~first].mean())
            draws[name].append(np.mean(list(resample(tallies, RESAMPLES).values()), axis=0))
    for name, (plain, interventional) in draws.items():
        scores[name]["interval"] = interval(interventional - plain)
    return scores


def regions_table(report: Mapping[str, Any]) -> Table:
    rows = [
        [pair, name, *(found[name][title] for title in DETECTORS), *found[name]["interval"]]
        for pair, found in report.items()
        for name in ("Silhouette", "Neighbour")
    ]
    header = ["Pair", "Score", "Plain", "Interventional", "Difference from", "to"]
    return Table(header, rows, labels=2)


def _plot(features: Mapping[str, Array], classes: Array, pairs: Sequence[Pair], path: Path) -> None:
    figure = Figure((7, 3 * len(pairs)), layout="constrained")
    for row, pair in zip(figure.subplots(len(pairs), 2, squeeze=False), pairs, strict=True):
        ours = np.isin(classes, pair)
        tsne = TSNE(perplexity=min(30, ours.sum() / 3), metric="cosine", random_state=0)
        for axes, (title, values) in zip(row, features.items(), strict=True):
            points = tsne.fit_transform(values[ours])
            marks = [
                axes.scatter(*points[classes[ours] == name].T, s=12, c=colour, marker=marker)
                for name, colour, marker in zip(pair, (BLUE, ORANGE), "o^", strict=True)
            ]
            axes.set(title=f"{title.capitalize()} detector", xticks=[], yticks=[])
            # A class's name is no formula.
            axes.legend(marks, [" " + name.replace("$", r"\$") for name in pair])
    save(figure, path)
