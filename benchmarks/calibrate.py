"""Fit the rates in gnas_fast/searches/footprint.py: `python -m benchmarks.calibrate`."""

import tempfile
import time
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.optimize import nnls

from benchmarks import planted
from gnas_fast.bench.measure import _high_water_mark, watch_memory
from gnas_fast.ops import CANDIDATES
from gnas_fast.searches import method_for
from gnas_fast.searches.footprint import Pass, Work, terms
from gnas_fast.searches.sizes import shape_of
from gnas_fast.spaces import Cell, Network

CPU = torch.device("cpu")
SIZES = [(3_000, 12_000, 256), (15_000, 450_000, 16), (60_000, 360_000, 64)]  # nodes, edges, width
BATCHES = [(None, "all"), (256, (16, 4, 2, 1))]
CELL = Cell(
    (((0, "gcn-sum-relu"), (1, "gat-mean-elu")), ((1, "cos-max-relu"), (2, "gat-mlp-relu")))
)


def networks(data: Any, static: bool, caps: Any) -> Iterator[tuple[str, Network, Work]]:
    def configured(name: str, **settings: Any) -> Any:
        return method_for(data, name).configure("paper", settings | {"neighbours": caps})

    for channels in (16, 64):
        width = {"retrain_channels" if static else "channels": channels}
        baseline = configured("gcn" if static else "gat", **width)
        network = baseline.retraining_space(data).network(baseline.search(data, None))
        yield "pyg", network, baseline.works(data)[0]
        if static:
            method = configured("dss", **width)
            yield "mixed", method.retraining_space(data).network(CELL), method.works(data)[-1]
        for layers in () if static else (1, 2):
            method = configured("dhgas", layers=layers, **width)
            yield "attention", method.supernet(data, layers), method.works(data)[0]
    if static:
        method = configured("dss")
        subsets = [[CANDIDATES[i] for i in torch.randperm(224)[:8]] for _ in range(5)]
        yield "mixed", method.space(data).supernet(subsets), method.works(data)[0]


def cpu_seconds(call: Callable[[], Any]) -> float:
    return min(timeit.repeat(call, timer=time.process_time, repeat=2, number=1))


def measured_pass(network: Network, split: Any, whole: bool) -> Pass:
    def step(plan: Any) -> Any:
        split.loss(network(plan)).backward()
        return plan

    plan_for = partial(network.plan if whole else network.plan_batch, split.query)
    with_plan = cpu_seconds(lambda: step(plan_for()))  # some of a plan is built on first use
    watch_memory(CPU)
    before, plan = _high_water_mark(), step(plan_for())
    rise, kept = watch_memory(CPU), _high_water_mark() - before
    seconds = cpu_seconds(partial(step, plan))
    return Pass(seconds, rise() or 0, with_plan - seconds, kept)


def main() -> None:
    rows = defaultdict(list)
    for static, sizes in product((True, False), SIZES):
        with tempfile.TemporaryDirectory() as name:
            (planted.write_static if static else planted.write_temporal)(Path(name), *sizes)
            read = planted.read_static if static else partial(planted.read_temporal, task="nodes")
            data = read(Path(name))
            (whole,), shape = data.task(CPU).train, shape_of(data, None)
            assert shape is not None
            for size, caps in BATCHES:
                split = whole.part(torch.randperm(len(whole))[:size].sort().values)
                for kind, network, work in networks(data, static, caps):
                    counts = terms(shape, work, len(split), caps if size else None)
                    rows[kind].append((counts, measured_pass(network, split, size is None)))
    for kind, cases in rows.items():
        counts, found = (np.array(column) for column in zip(*cases, strict=True))
        print(f'"{kind}": [')
        found, unit = found.clip((1e-3, 5e6, 0, 5e6)), counts.max(0)
        scales = found + found[:, :1] * (0, 0, 1, 0)  # planning is a difference of two times
        for name, y, scale in zip(Pass._fields, found.T, scales.T, strict=True):
            rates = nnls(counts / unit / scale[:, None], y / scale)[0] / unit
            ratio, listed = 1 + (counts @ rates - y) / scale, ", ".join(f"{x:.2g}" for x in rates)
            print(f"    [{listed}],  # {name}: {ratio.min():.2f} to {ratio.max():.2f} of measured")
        print("],")


if __name__ == "__main__":
    main()
