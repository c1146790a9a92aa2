"""What a run will cost, and so whether it takes full batches or mini-batches."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch

from gnas_fast.memory import bytes_in, size_text, total_bytes
from gnas_fast.searches.batches import (
    EPOCH_STEPS,
    MOST_PLANNED_NODES,
    STATIC_EPOCH_STEPS,
    validation_size,
)
from gnas_fast.searches.footprint import Work, one_pass
from gnas_fast.searches.sizes import Shape, shape_of
from gnas_fast.searches.trainer import KEPT_TRAINING_PLANS
from gnas_fast.tasks import Data

if TYPE_CHECKING:
    from gnas_fast.searches.method import Method

CPU = torch.device("cpu")
FULL, ALL = "full", "all"  # the values of `batch_size` and `neighbours` that cut nothing

_PROCESS_BYTES = 7e8 if torch.version.cuda else 4e8  # Python, PyTorch and the other libraries
_USABLE = 0.8  # of the machine's memory
_SMALL = 500_000  # nodes plus edges of a pass, up to which only memory can call for mini-batches
_LEAST_GAIN = 10  # in the speed of a step, for which mini-batches replace a full batch that fits
_USUAL_NEIGHBOURS = (16, 4, 2, 1)
_BATCH_SIZES = (1024, 512, 256, 128, 64, 32, 16)
_LEAST_USUAL_BATCH = 64  # only memory calls for a smaller one
_BATCH_SECONDS = 0.15  # of a step, as far as a batch size can be chosen for it
_MANY_RELATIONS = 8  # entering a node
_FORWARD = 0.35  # the share of a step that is the forward pass


class Cost(NamedTuple):
    seconds: float  # of a run with three retraining seeds and no budget, on one core
    bytes: int  # the process's peak
    batch_size: int | str = FULL
    neighbours: Sequence[int] | str = ALL
    step_seconds: float = 0.0  # of the costliest network
    step_bytes: int = 0  # what of the peak lies with the network, on a GPU if there is one
    batches: str = "full batches"  # with the reason


def estimate(data: Data, method: "str | Method | None" = None, device: torch.device = CPU) -> Cost:
    """The cost of the batches that the settings ask for, or else that the library chooses.

    It depends on the sizes and on the machine's total memory, so every process decides alike.
    What cannot fit is refused with a `ValueError`.
    """
    if method is None or isinstance(method, str):
        from gnas_fast.searches import method_for

        method = method_for(data, method).configure("default", {})
    if (shape := shape_of(data, method)) is None:
        cost = Cost(math.nan, 0, method.batch_size or FULL, method.caps or ALL)
        return cost if cost.batch_size == FULL else _described(cost, "as set")
    allowed = bytes_in(method.memory) if method.memory else _USABLE * total_bytes(device)
    limit, works = _Limit(allowed, device), method.works(data)
    full = _full(shape, works)
    full = full._replace(batches=f"full batches, which need {limit.share(full)}")
    is_set = isinstance(method.batch_size, int) or method.caps is not None
    if obstacle := _obstacle(data, method):
        if is_set:
            raise ValueError(f"batch_size and neighbours need mini-batches, but {obstacle}")
        if not limit.holds(full):
            raise ValueError(
                f"a full batch needs {limit.share(full)}, and mini-batches are no option, since "
                f"{obstacle}. Change that, lower the channels, or raise `memory`"
            )
        return full
    if not limit.holds(full):
        reason = "as set" if is_set else f"a full batch would need {limit.share(full)}"
        return _best_batches(shape, works, method, limit, _USUAL_NEIGHBOURS, reason)
    large = device.type == "cpu" and shape.nodes + shape.edges > _SMALL
    slow = large and 0 < method.longest_step < full.step_seconds
    if is_set:
        return _best_batches(
            shape, works, method, limit, _USUAL_NEIGHBOURS if slow else ALL, "as set"
        )
    if slow:
        reason = f"a full batch would take about {full.step_seconds:.0f} s"
        cut = _best_batches(shape, works, method, limit, _USUAL_NEIGHBOURS, reason)
        if _LEAST_GAIN * cut.step_seconds < full.step_seconds:
            return cut
    return full


class _Limit(NamedTuple):
    bytes: float
    device: torch.device

    def need(self, cost: Cost) -> int:
        on_gpu = self.device.type == "cuda" and cost.batch_size != FULL
        return cost.step_bytes if on_gpu else cost.bytes

    def holds(self, cost: Cost) -> bool:
        return self.need(cost) <= self.bytes

    def share(self, cost: Cost) -> str:
        return f"about {size_text(self.need(cost))} of the {size_text(self.bytes)} allowed"


def _best_batches(
    shape: Shape,
    works: Sequence[Work],
    method: "Method",
    limit: _Limit,
    usual: Sequence[int] | str,
    reason: str,
) -> Cost:
    """The largest that fit and are quick, as far as the settings leave a choice."""
    caps = ALL if method.neighbours == ALL else method.caps or usual
    sizes = [method.batch_size] if isinstance(method.batch_size, int) else _BATCH_SIZES
    options = [_batched(shape, works, size, caps) for size in sizes]
    if not (fitting := [cost for cost in options if limit.holds(cost)]):
        least, remedy = options[-1], "lower batch_size, neighbours or the channels"
        if least.bytes - least.step_bytes > limit.bytes or shape.preparation[1] > least.step_bytes:
            remedy = "set history=False" if any(shape.preparation) else "use less data"
            if shape.relations > _MANY_RELATIONS and shape.pair_bytes > shape.data_bytes / 2:
                remedy = "merge or drop relations, each of which adds features to every pair"
        raise ValueError(
            f"even mini-batches of {least.batch_size} need {limit.share(least)}: "
            f"{remedy}, or raise `memory`"
        )
    return _described(next(filter(_is_quick_or_small, fitting), fitting[-1]), reason)


def _described(cost: Cost, reason: str) -> Cost:
    hops = "all" if cost.neighbours == ALL else "at most " + ", ".join(map(str, cost.neighbours))
    text = f"mini-batches of {cost.batch_size} with {hops} neighbours per hop ({reason})"
    return cost._replace(batches=text)


def _is_quick_or_small(cost: Cost) -> bool:
    return cost.step_seconds <= _BATCH_SECONDS or int(cost.batch_size) <= _LEAST_USUAL_BATCH


def _obstacle(data: Data, method: "Method") -> str | None:
    if method.batch_size == FULL:
        return 'batch_size is "full"'
    if not method.cuttable:
        return f"the method {method.name} reads the whole graph at once"
    return None if data.cuttable else f"{type(data).__name__} does not set `cuttable`"


def _full(shape: Shape, works: Sequence[Work]) -> Cost:
    seconds, slowest, largest = 0.0, 0.0, 0.0
    kept = min(shape.splits, KEPT_TRAINING_PLANS)
    for work in works:
        step, check = (one_pass(shape, work, x, None) for x in (shape.examples, shape.held_out))
        epoch = shape.splits * step.seconds + (shape.splits - kept) * step.plan_seconds
        epoch += check.seconds * (1 if work.supernet else _FORWARD)
        seconds += work.epochs * shape.passes * epoch
        slowest = max(slowest, step.seconds)
        plans = (kept + 1) * step.plan_bytes + 2 * check.plan_bytes
        largest = max(largest, max(step.bytes, check.bytes) + plans + _tables(shape, work))
    return _cost(shape, seconds, slowest, largest, 20 * shape.edges)


def _batched(shape: Shape, works: Sequence[Work], size: int, caps: Sequence[int] | str) -> Cost:
    seconds, slowest, largest = 1e-7 * shape.all_edges, 0.0, 0.0
    steps = min(EPOCH_STEPS, shape.splits * math.ceil(shape.examples / size))
    scored = min(validation_size(size), shape.held_out)
    for work in works:
        step, check, planned = (
            one_pass(shape, work, examples, None if isinstance(caps, str) else caps)
            for examples in (size, scored, min(scored, MOST_PLANNED_NODES / shape.asked))
        )
        each = step.seconds + step.plan_seconds
        epoch = steps * each + _FORWARD * check.seconds
        if shape.times is None:
            epoch = 2 * each if work.supernet else epoch * min(1, STATIC_EPOCH_STEPS / steps)
        seconds += work.epochs * epoch
        slowest = max(slowest, each)
        running = max(step.bytes + step.plan_bytes, _FORWARD * planned.bytes)
        largest = max(largest, running + planned.plan_bytes + _tables(shape, work))
    index = 4 * shape.all_edges + 16 * shape.nodes * shape.relations
    return _cost(shape, seconds, slowest, largest, index)._replace(batch_size=size, neighbours=caps)


def _tables(shape: Shape, work: Work) -> float:
    """Embeddings, with their gradients, Adam's two moments and the best epoch's copy."""
    return 5 * 4 * shape.embedded * work.channels


def _cost(shape: Shape, seconds: float, step: float, step_bytes: float, index: float) -> Cost:
    preparing, scratch = shape.preparation
    peak = _PROCESS_BYTES + shape.data_bytes + index + max(step_bytes, scratch)
    return Cost(preparing + seconds, int(peak), step_seconds=step, step_bytes=int(step_bytes))
