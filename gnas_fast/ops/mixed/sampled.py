"""The mixed operation on a sample of each node's neighbours.

A sum must be scaled up to stand for the whole neighbourhood. A mean, a maximum or a softmax must
not. So the candidates run in two calls, each with its own edge weights.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gnas_fast.graph.hops import Hop
from gnas_fast.ops.mixed.candidates import AGGREGATORS, COEFFICIENTS, Candidates, Unit

if TYPE_CHECKING:
    from gnas_fast.ops.mixed.function import MixedWeights

_UNNORMALISED = [COEFFICIENTS.index(name) for name in ("const", "gcn")]
_ADDING = [AGGREGATORS.index(name) for name in ("sum", "mlp")]


class _Group(NamedTuple):
    candidates: Candidates  # with `none` in the places of the other group
    rows: Tensor  # of the stacked weights
    mlp_rows: Tensor


_groups: WeakKeyDictionary[Candidates, list[_Group]] = WeakKeyDictionary()


def calls_on(
    hop: Hop, candidates: Candidates, weights: "MixedWeights"
) -> Iterator[tuple[Hop, Candidates, "MixedWeights"]]:
    """The calls whose results add up to that of all the candidates."""
    sums = {_is_sum(unit) for unit in candidates.units if unit.weights >= 0}
    if len(sums) < 2:
        yield hop.views[True not in sums], candidates, weights
        return
    if candidates.is_replaceable or candidates not in _groups:
        _groups[candidates] = [_group(candidates, summing) for summing in (True, False)]
    for view, (group, rows, mlp_rows) in zip(hop.views, _groups[candidates], strict=True):
        picks = zip(weights, [rows] * 3 + [mlp_rows] * 2, strict=True)
        yield view, group, type(weights)._make(_picked(stack, ids) for stack, ids in picks)


def _is_sum(unit: Unit) -> bool:
    return unit.coefficient in _UNNORMALISED and unit.aggregator in _ADDING


def _group(candidates: Candidates, summing: bool) -> _Group:
    units = candidates.units
    names = [
        name if _is_sum(unit) == summing else "none"
        for name, unit in zip(candidates.names, units, strict=True)
    ]
    own = [unit for unit in units if _is_sum(unit) == summing]
    return _Group(
        Candidates(names, [unit.input for unit in units], [unit.output for unit in units]),
        torch.tensor([unit.weights for unit in own if unit.weights >= 0]),
        torch.tensor([unit.mlp for unit in own if unit.mlp >= 0]),
    )


def _picked(stack: Tensor | None, rows: Tensor) -> Tensor | None:
    return None if stack is None or not len(rows) else stack.index_select(0, rows.to(stack.device))
