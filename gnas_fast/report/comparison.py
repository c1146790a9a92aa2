"""How a result's model compares with its baselines and with what the search found."""

import math
import statistics
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gnas_fast.runs import Result

_ROUNDING = 1e-6  # relative; scores may be computed in float32
_FRACTIONS = ("accuracy", "auc", "macro_f1", "mrr")


def compute_leads(result: "Result") -> dict[str, float]:
    """How much better the mean test score is than each baseline's; 0 within rounding."""
    if not result.test:
        return {}
    sign, mean = -1 if result.lower_is_better else 1, statistics.mean(result.test)
    return {
        name: 0.0 if math.isclose(mean, score, rel_tol=_ROUNDING) else sign * (mean - score)
        for name, score in result.baselines.items()
        if math.isfinite(score)
    }


def estimate_standard_error(result: "Result") -> float:
    """Of the test score, from sampling the test examples; 0 if their count is unknown.

    For a fraction this is the binomial one, which bounds that of any mean of values in [0, 1]. For
    MAE it takes the absolute errors to be exponentially distributed.
    """
    if not (result.test and result.test_example_count):
        return 0.0
    mean, count = statistics.mean(result.test), result.test_example_count
    if result.metric in _FRACTIONS:
        # Half an example on each side, since a perfect score on few examples is still uncertain.
        fraction = (mean * count + 0.5) / (count + 1)
        return math.sqrt(max(fraction * (1 - fraction), 0) / (count + 1))
    return abs(mean) / math.sqrt(count) if result.metric == "mae" else 0.0


def compare_with_baselines(result: "Result") -> tuple[list[str], list[str]]:
    """The baselines that win by more than the standard error, and those that tie within it."""
    leads, margin = compute_leads(result), estimate_standard_error(result)
    winners = [name for name, lead in leads.items() if lead < -margin]
    return winners, [name for name, lead in leads.items() if abs(lead) <= margin]


def describe_choice(result: "Result") -> str:
    """How the retrained finalist was selected."""
    name, cause = f"'{result.finalist}'", " within the time budget" if result.cut_short else ""
    if not result.finalists:
        return f"No finalists were compared{cause}, so the model is {name}"
    if result.architecture == result.searched:
        return f"Validation chose {name}"
    if result.searched_was_compared:
        return f"Validation chose {name} over what the search found"
    return f"Validation chose {name}; what the search found was not trained{cause}"
