"""The signs for and against each claim of a caption."""

import math

from .calibration import Signs
from .colours import BASIC
from .language.claims import PEOPLE, Claim, Named, Reading
from .sightings import Seen, Sighting
from .whole_photo import Opinion

# What a true noun's fit to the whole photo is on average, for one that the starter lacks.
_USUAL_FIT = 2.0
# Scores are only kept from 0.02 on, so a box that is not there counts as this.
_NO_BOX = 0.01


def object_signs(named: Named, reading: Reading, seen: Seen, whole: Opinion) -> Signs:
    text, first = reading.doc.text, named.spans[0][0]
    signs = seen.classes[named.name].signs()
    # The longer that a model writes, the more it invents.
    signs["place"] = math.log1p(min(150, len(text[:first].split())) / 10)
    signs["mentions"] = math.log(len(named.spans))
    signs["whole"] = whole.fits.get(named.name, _USUAL_FIT)
    signs["lift"] = whole.lifts.get(named.name, 0)
    return signs


def claim_signs(claim: Claim, reading: Reading, seen: Seen, whole: Opinion) -> Signs:
    sighting, lift = seen.classes[claim.name], whole.lifts.get(f"{claim.kind} {claim.value}", 0)
    if isinstance(claim.value, int):
        # Whether the last that is counted is there, and whether one more is.
        last, extra = (_nth_box(sighting, k) for k in (claim.value - 1, claim.value))
        return {"last": last, "extra": extra, "number": math.log(claim.value), "lift": lift}
    if claim.kind == "person":
        kinds = {each.value for each in reading.claims if each.kind == "person"}
        best = max(whole.lifts.get(f"person {kind}", 0) for kind in PEOPLE.values())
        return {
            "lift": lift,
            "behind": lift - best,
            # "A man and a woman" need two boxes.
            "last": _nth_box(sighting, len(kinds) - 1),
            "several": float(len(kinds) > 1),
        }
    found, k = seen.colours[claim.name], BASIC.index(claim.value)
    return {
        "seen": found.seen[k],
        "behind": found.seen[k] - max(found.seen),
        "in_box": math.log(found.in_box[k] + 0.005),
        "in_photo": math.log(found.in_photo[k] + 0.001),
        "plain": float(claim.value in ("black", "white", "gray", "brown")),
        "lift": lift,
    }


def _nth_box(sighting: Sighting, place: int) -> float:
    """The log of its score over the best one's."""
    scores = [box[0] + 1e-4 for box in sighting.boxes]
    return min(0, math.log((scores[place] if place < len(scores) else _NO_BOX) / scores[0]))
