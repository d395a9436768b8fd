"""What the reports on caption files and on feature stores share."""

import statistics
from collections.abc import Sequence
from typing import Any

Report = dict[str, Any]


def spread(values: Sequence[int]) -> dict[str, float]:
    values = values or [0]
    return {"min": min(values), "mean": round(statistics.fmean(values), 1), "max": max(values)}
