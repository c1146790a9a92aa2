"""The attention's launches: three forward and five backward, for any relations and slices.

The buffers are float32. tables.py defines their rows.

folded           [projection chunks, C + 1, C]
projected        [2 · entry slots + active rows, C]   keys, messages and queries
aggregates       [row slots, C]                       m
statistics       [row slots, H, 2]                    base-2 score maximum, Σ exp
activated        [active rows, C]                     gelu(m)
aggregate_grads  [active rows, C]                     gradients of m before its normalisation
records          [active rows, H, 4]                  score maximum, baseline, its error bound
row_grads        [2 · entry slots + row slots + outputs, C]
gate_partials    [T, outgoing segments, H]
partials         [projection chunks + output chunks, C + 3, C]   weight gradients
totals           [maps + types, C + 3, C]                        their sums
"""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from gnas_fast.ops.attention.plan import AttentionPlan
from gnas_fast.ops.attention.triton import edge_kernels, projection_kernels, update_kernels
from gnas_fast.ops.attention.triton.tables import Tables, get_tables
from gnas_fast.ops.dispatch import Tensors
from gnas_fast.ops.gpu import launch, tiling
from gnas_fast.ops.gpu.launch import Launcher
from gnas_fast.ops.gpu.passes import make_dense
from gnas_fast.ops.gpu.tiling import count_blocks

MAX_EDGE_PROGRAMS = 2**15
TIME_UNROLL = 2  # by sender, each time has two rows and a record in flight


@cache
class Launchers:
    """`dtype` and `type_count` key the cache: a `Launcher` has one signature."""

    def __init__(
        self,
        device: torch.device,
        dtype: torch.dtype,
        type_count: int,
        heads: int,
        head_width: int,
        allow_tf32: bool,
    ) -> None:
        channels = heads * head_width
        constants = {"C": channels, "H": heads, "W": head_width}
        edge_tile, vector_tile = (
            tiling.choose_edge_tile(head_width),
            tiling.choose_vector_tile(channels),
        )
        head_tile = tiling.choose_vector_tile(head_width)
        matrix_tile = tiling.choose_matrix_tile(channels, allow_tf32) | {
            "HEAD_ROWS": 2 * head_tile["ROWS"],
            "HEAD_COLUMNS": head_tile["COLUMNS"],
        }

        def bind(function: object, tile: tiling.Tile, **options: int) -> Launcher:
            return Launcher(function, device, **constants | tile | options)

        self.project_inputs = bind(projection_kernels.project_inputs, matrix_tile)
        self.attend_segments = bind(edge_kernels.attend_segments, edge_tile)
        self.update_outputs = bind(update_kernels.update_outputs, matrix_tile)
        self.backpropagate_updates = bind(update_kernels.backpropagate_updates, matrix_tile)
        self.backpropagate_attention = bind(
            edge_kernels.backpropagate_attention,
            edge_tile,
            TIME_UNROLL=min(TIME_UNROLL, edge_tile["UNROLL"]),
        )
        self.backpropagate_projections = bind(
            projection_kernels.backpropagate_projections, matrix_tile
        )
        self.sum_gradients = bind(projection_kernels.sum_gradients, vector_tile | tiling.SUM_TILE)
        self.unfold_gradients = bind(projection_kernels.unfold_gradients, matrix_tile)
        self.edge_rows = edge_tile["ROWS"]
        self.table_sizes = matrix_tile["ROWS"], vector_tile["ROWS"], channels


class AttentionPasses:
    def __init__(self, plan: AttentionPlan, tensors: Tensors) -> None:
        first, type_count = tensors[0], len(tensors) - 6
        self.plan, self.device, self.dtype = plan, first.device, first.dtype
        self.inputs = tuple([make_dense(h, self.dtype) for h in tensors[:type_count]])
        self.absent = absent = launch.get_placeholder(self.device)
        self.node_maps, self.relation_maps, self.prior, self.update, self.norm, self.gate = [
            absent if tensor is None else make_dense(tensor) for tensor in tensors[type_count:]
        ]
        self.has_norm, self.has_gate = int(tensors[-2] is not None), int(tensors[-1] is not None)
        self.heads, self.width = self.prior.shape[1], self.update.shape[2]
        self.launchers = Launchers(
            *(self.device, self.dtype, type_count, self.heads, self.width // self.heads),
            tiling.is_tf32_allowed(),
        )

    def _allocate(self, *shape: int) -> Tensor:
        return self.absent if 0 in shape else launch.allocate(self.device, *shape)

    def _count_edge_programs(self, segment_count: int) -> int:
        tile_count = count_blocks(segment_count * self.heads, self.launchers.edge_rows)
        return min(tile_count, MAX_EDGE_PROGRAMS)

    def _list_scoring_arguments(self, tables: Tables) -> tuple[int, ...]:
        is_weighted = int(self.plan.index.targets.weight is not None)
        return tables.entry_slots, self.has_gate, is_weighted, tables.lane_ptr.shape[0] - 1

    def run_forward(self) -> tuple[list[Tensor], Sequence[Tensor]]:
        launchers, C, active_count = self.launchers, self.width, self.plan.index.num_slots
        tables = get_tables(self.plan, *launchers.table_sizes)
        chunk_count, segment_count = (
            tables.projection_chunks.shape[0],
            tables.incoming.segments.shape[0],
        )

        folded = self._allocate(chunk_count, C + 1, C)
        projected = self._allocate(2 * tables.entry_slots + active_count, C)
        launchers.project_inputs(
            *(chunk_count, tables.projection_chunks, tables.projections, self.inputs),
            *(self.node_maps, self.relation_maps, self.prior, folded, projected),
        )
        aggregates = self._allocate(tables.row_slots, C)
        statistics = self._allocate(tables.row_slots, self.heads, 2)
        launchers.attend_segments(
            self._count_edge_programs(segment_count),
            *(tables.incoming, projected, self.gate, aggregates, statistics),
            *(segment_count, active_count, *self._list_scoring_arguments(tables)),
        )
        activated = self._allocate(active_count, C)
        results = [
            launch.allocate(self.device, *shape, dtype=self.dtype)
            for shape in self.plan.get_output_shapes(self.inputs)
        ]
        launchers.update_outputs(
            *(tables.output_chunks.shape[0], tables.output_chunks, tables.outputs),
            *(tables.incoming_partials, self.inputs, self.update, self.norm),
            *(aggregates, statistics, activated, tuple(results), self.has_norm),
        )
        return results, (folded, projected, aggregates, statistics, activated)

    def run_backward(
        self, saved: Sequence[Tensor], output_grads: Sequence[Tensor], needs: Sequence[bool]
    ) -> list[Tensor | None]:
        launchers, C, H, type_count = self.launchers, self.width, self.heads, len(self.inputs)
        tables, window = get_tables(self.plan, *launchers.table_sizes), self.plan.blocks.window
        folded, projected, aggregates, statistics, activated = saved
        needs_inputs, needs_maps = any(needs[:type_count]), any(needs[type_count:-3])
        needs_weights, needs_update, needs_gate = any(needs[type_count:-1]), needs[-3], needs[-1]
        projection_chunks, output_chunks = folded.shape[0], tables.output_chunks.shape[0]
        outgoing_count = tables.outgoing.segments.shape[0]
        # The gate's gradient alone needs only the segments by sender.
        incoming_count = tables.incoming.segments.shape[0] if needs_inputs or needs_maps else 0

        row_grads = self._allocate(
            2 * tables.entry_slots + tables.row_slots + tables.outputs.shape[0], C
        )
        aggregate_grads = self._allocate(*activated.shape)
        records = self._allocate(activated.shape[0], H, 4)
        partials = self._allocate(projection_chunks + output_chunks, C + 3, C)
        launchers.backpropagate_updates(
            *(output_chunks, tables.output_chunks, tables.outputs, self.inputs),
            *(self.update, self.norm, aggregates, statistics, activated),
            tuple([make_dense(grad, self.dtype) for grad in output_grads]),
            *(row_grads, aggregate_grads, records, partials),
            *(projection_chunks, self.has_norm, int(needs_update)),
        )
        gate_partials = self._allocate(window * needs_gate, outgoing_count, H)
        if needs_inputs or needs_maps or needs_gate:
            launchers.backpropagate_attention(
                2 * self._count_edge_programs(max(incoming_count, outgoing_count)),
                *(tables.incoming, tables.outgoing, projected, self.gate),
                *(aggregate_grads, records, row_grads, gate_partials),
                *(incoming_count, outgoing_count, window, int(needs_gate)),
                *self._list_scoring_arguments(tables),
            )
        del aggregate_grads, records
        if needs_inputs or needs_maps:
            launchers.backpropagate_projections(
                *(projection_chunks, tables.projection_chunks, tables.projections, self.inputs),
                *(self.node_maps, folded, row_grads, partials, int(needs_maps), int(needs_inputs)),
            )

        input_grads = [
            launch.allocate(self.device, *h.shape if needs_inputs else [0], dtype=self.dtype)
            for h in self.inputs
        ]
        map_count = tables.maps.shape[0]
        gate_grad = launch.allocate(self.device, *self.gate.shape) if needs_gate else self.absent
        totals = self._allocate(map_count + type_count, C + 3, C)
        blocks = count_blocks((C + 3) * C, tiling.SUM_TILE["SUM_COLUMNS"])
        weight_programs = needs_weights * (map_count + type_count) * blocks
        gate_programs = needs_gate * gate_grad.numel()
        launchers.sum_gradients(
            weight_programs + gate_programs + needs_inputs * tables.input_chunks.shape[0],
            *(tables.input_chunks, tables.readers, tables.reader_ptr, tables.chunk_ptr),
            *(tables.lane_ptr, row_grads, partials, gate_partials),
            *(tuple(input_grads), totals, gate_grad, weight_programs, gate_programs),
            *(tables.lane_ptr.shape[0] - 1, outgoing_count),
        )
        weight_grads = self._unfold_gradients(tables, totals) if needs_weights else [None] * 5
        grads = *input_grads, *weight_grads, gate_grad
        return [grad if need else None for grad, need in zip(grads, needs, strict=True)]

    def _unfold_gradients(self, tables: Tables, totals: Tensor) -> Sequence[Tensor | None]:
        weights, type_count = (self.node_maps, self.relation_maps, self.prior), len(self.inputs)
        grads = [launch.allocate(self.device, *weight.shape) for weight in (*weights, self.update)]
        grads.append(self._allocate(type_count, 2, self.width))
        node_map_count, relation_map_count = 3 * self.node_maps.shape[0], 2 * self.prior.shape[0]
        self.launchers.unfold_gradients(
            node_map_count + relation_map_count + type_count,
            *(tables.maps, totals, *weights, *grads),
            *(tables.maps.shape[0], node_map_count, relation_map_count),
        )
        return grads
