"""The signs for and against each claim of a caption."""

import math
from collections.abc import Mapping

from .calibration import Signs
from .colours import BASIC
from .language.claims import Claim, Named, Reading
from .sightings import Seen

# What a true noun's fit to the whole photo is on average, for one that the starter lacks.
_USUAL_FIT = 2.0
# Scores are only kept from 0.02 on, so a box that is not there counts as this.
_NO_BOX = 0.01


def object_signs(named: Named, reading: Reading, seen: Seen, whole: Mapping[str, float]) -> Signs:
    text, first = reading.doc.text, named.spans[0][0]
    signs = seen.classes[named.name].signs()
    # The longer that a model writes, the more it invents.
    signs["place"] = math.log1p(min(150, len(text[:first].split())) / 10)
    signs["mentions"] = math.log(len(named.spans))
    signs["whole"] = whole.get(named.name, _USUAL_FIT)
    return signs


def claim_signs(claim: Claim, seen: Seen) -> Signs:
    sighting = seen.classes[claim.name]
    if isinstance(claim.value, str):
        found, k = seen.colours[claim.name], BASIC.index(claim.value)
        return {
            "seen": found.seen[k],
            "behind": found.seen[k] - max(found.seen),
            "in_box": math.log(found.in_box[k] + 0.005),
            "in_photo": math.log(found.in_photo[k] + 0.001),
            "plain": float(claim.value in ("black", "white", "gray", "brown")),
        }
    scores = [math.log(box[0] + 1e-4) for box in sighting.boxes] + [math.log(_NO_BOX)] * 11
    scores = [min(score, scores[0]) for score in scores]
    # Whether the last that is counted is there, and whether one more is.
    last, extra = (scores[k] - scores[0] for k in (claim.value - 1, claim.value))
    return {"last": last, "extra": extra, "number": math.log(claim.value)}
