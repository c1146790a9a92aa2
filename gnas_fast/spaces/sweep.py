"""Running a network on many nodes, layer by layer and a chunk at a time.

Batches of targets would compute the rows that their neighbourhoods share again and again. A sweep
computes each row once, and holds only what one layer hands to the next, on the host.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from gnas_fast.graph.sorting import places
from gnas_fast.memory import large_buffer
from gnas_fast.spaces.base import Outputs, Query
from gnas_fast.spaces.layered import FIXED_DRAW, Layer, LayeredNetwork, Rows, States, joined

_FIRST_CHUNK = 1024  # rows
_READ_ROWS = 2**15  # what a chunk should read: enough to hide its overhead, and mostly in cache


@torch.no_grad()
def sweep(network: LayeredNetwork, query: Query) -> Outputs:
    """What `network(network.plan(query))` gives."""
    if not all(any(map(len, piece.nodes.values())) for piece in query.pieces()):
        return network(network.plan_batch(query))
    return joined([_Sweep(network, piece).outputs() for piece in query.pieces()])


class _Sweep:
    def __init__(self, network: LayeredNetwork, query: Query) -> None:
        self.network, self.query, self.device = network, query, network.device
        self.grids = network.row_grids(query)

    def outputs(self) -> Outputs:
        network = self.network
        wanted: list[Rows] = [{c: x.cpu() for c, x in network.last_rows(self.query).items()}]
        for layer in reversed(range(1, len(network.caps))):
            wanted.insert(0, self._read_by(layer, wanted[0]))
        steps = network.steps() or [lambda states, hop: states]
        states: States = {}
        for layer, rows in enumerate(wanted):
            states = self._run(
                layer, steps[layer], rows, states, wanted[layer - 1] if layer else {}
            )
        states = {c: [x.to(self.device) for x in parts] for c, parts in states.items()}
        return network.leave(states, network.plan_head(self.query))

    def _read_by(self, layer: int, rows: Rows) -> Rows:
        """Node by node, so that a chunk holds all the times that share a node's edges."""
        if all(len(rows.get(c, ())) == times * nodes for c, (times, nodes) in self.grids.items()):
            return rows
        masks = {c: torch.zeros(grid, dtype=torch.bool) for c, grid in self.grids.items()}
        for *_, read in self._chunks(layer, rows):
            for name, ids in read.items():
                masks[name].view(-1).index_fill_(0, ids, True)
        cells = {c: mask.T.nonzero() for c, mask in masks.items()}
        return {c: x[:, 1] * self.grids[c][1] + x[:, 0] for c, x in cells.items()}

    def _run(self, layer: int, step: Layer, rows: Rows, states: States, held: Rows) -> States:
        """The states of `rows`, from the `states` of the rows `held` or else from the inputs."""
        place = {c: places(ids, self.grids[c][0] * self.grids[c][1]) for c, ids in held.items()}
        results: dict[str, list[Tensor]] = {}
        for name, span, hop, read in self._chunks(layer, rows):
            if layer:
                given = self._gathered(states, {c: place[c][ids] for c, ids in read.items()})
            else:
                given = self.network.enter(self.network.read(self.query, read))
            found = step(given, hop)
            for c in rows.keys() & found.keys() - results.keys():
                results[c] = [large_buffer(len(rows[c]), x) for x in found[c]]
            for whole, part in zip(results[name], found[name], strict=True):
                whole[span] = part
        return {c: results[c] for c in rows}

    def _gathered(self, states: States, index: Mapping[str, Tensor]) -> States:
        return {
            name: [x.index_select(0, ids).to(self.device) for x in states[name]]
            for name, ids in index.items()
        }

    def _chunks(self, layer: int, rows: Rows) -> Iterator[tuple[str, slice, Any, Rows]]:
        """Each chunk's type, its span of that type's rows, its hop, and the rows that it reads."""
        nothing = {name: ids[:0] for name, ids in rows.items()}
        for name, ids in rows.items():
            start, size = 0, _FIRST_CHUNK
            while start < len(ids):
                span = slice(start, start + size)
                read: Rows = nothing | {name: ids[span]}
                hop = None
                if self.network.caps:
                    hop, read = self.network.hop(self.query, layer, read, FIXED_DRAW)
                yield name, span, hop, read
                start += size
                size = max(1, min(4 * size, size * _READ_ROWS // sum(map(len, read.values()))))
