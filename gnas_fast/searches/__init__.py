"""The search algorithms. They see spaces and tasks, never kernels."""

from gnas_fast.searches.dhgas import DHGAS
from gnas_fast.searches.dhgas_variants import DARTS, NAMED_LAYOUTS, BetaDARTS, RandomLayouts
from gnas_fast.searches.dss import DSS, OneShot
from gnas_fast.searches.dss_variants import FixedSpace, RandomCells, RandomSpace
from gnas_fast.searches.finalists import Finalist, best_of, best_sampled
from gnas_fast.searches.method import Method
from gnas_fast.searches.static import BASELINES
from gnas_fast.searches.trainer import Progress, Trainer
from gnas_fast.searches.windowed import TYPED_BASELINES
from gnas_fast.tasks import Data

# Data gets the first method here that takes it. Methods for different data may share a name.
METHODS: list[type[Method]] = [
    DSS,
    OneShot,
    FixedSpace,
    RandomSpace,
    RandomCells,
    *BASELINES,
    DHGAS,
    DARTS,
    BetaDARTS,
    RandomLayouts,
    *NAMED_LAYOUTS,
    *TYPED_BASELINES,
]


def method_for(data: Data, name: str | type[Method] | None) -> type[Method]:
    offered = [name] if isinstance(name, type) else METHODS
    fitting = {method.name: method for method in offered if isinstance(data, method.takes)}
    if not fitting:
        wanted = " or ".join(dict.fromkeys(method.takes.__name__ for method in offered))
        raise TypeError(f"data must be a {wanted}, not {type(data).__name__}")
    if name is None or isinstance(name, type):
        return next(iter(fitting.values()))
    if name not in fitting:
        raise ValueError(
            f"there is no method {name!r} for {type(data).__name__}; "
            f"choose from {', '.join(fitting)}"
        )
    return fitting[name]


__all__ = [
    "DHGAS",
    "DSS",
    "METHODS",
    "Finalist",
    "Method",
    "OneShot",
    "Progress",
    "Trainer",
    "best_of",
    "best_sampled",
    "method_for",
]
