"""The mixed operation's launches: four in each pass, for any number of candidates.

The buffers are float32 or int32. W candidates have weights, M have an MLP, and A take a maximum.
graph/segments.py defines slots.

z                   [W, sources, C]        the projected features; x itself without a projection
aggregates          [W, target slots, C]
statistics          [W, target slots, 4]   base-2 score maximum, Σ exp, edge count, a_dst · z
argmaxes            [A, target slots, C]   edge ids
mlp_rows            [M, 2, targets, C]     the hidden layer after its ReLU, and the result
mix_weights         [K]                    `mix`, after its softmax if it holds logits
aggregate_grads     [W, targets, C]        gradients of the aggregates before their normalisation
records             [W, targets, 4]        score maximum, baseline, its error bound, a_dst · z
mlp_grads           [M, 2, targets, C]     gradients of the results of the two products
source_grads        [W, source slots, C]   gradients of z as a source; in the end, in all
root_grads          [W, target slots, C]   gradients of z as a target
attention_partials  [W, edge programs, 3, C]
partials            [chunks, rows, C]      parameter gradients
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from gnas_fast.graph.segments import Segments
from gnas_fast.ops.dispatch import Tensors
from gnas_fast.ops.gpu import launch
from gnas_fast.ops.gpu.passes import make_dense
from gnas_fast.ops.gpu.tiling import SUM_TILE, count_blocks, is_tf32_allowed
from gnas_fast.ops.mixed import dropout
from gnas_fast.ops.mixed.function import MixedCall, get_output_shape
from gnas_fast.ops.mixed.triton.launchers import Launchers, get_kind

# Limits on programs, over all candidates and per candidate. They bound the partial gradients.
MAX_EDGE_PROGRAMS, MAX_EDGE_PROGRAMS_EACH = 2**16, 2**14
MAX_CHUNKS, MAX_CHUNKS_EACH = 2**12, 2**11
ALL_INPUTS = -1  # as a bit set


class MixedPasses:
    def __init__(self, call: MixedCall, tensors: Tensors) -> None:
        x = tensors[0]
        self.call, self.index = call, call.graph.gpu_index
        self.device = device = x.device
        self.x, absent = make_dense(x, x.dtype), launch.get_placeholder(device)
        self.mix, self.project, self.attention, self.bias, self.mlp_weight, self.mlp_bias = [
            absent if tensor is None else make_dense(tensor) for tensor in tensors[1:]
        ]
        self.table, self.candidate_count = call.candidates.gpu_table(device), len(call.candidates)
        self.source_count, self.in_channels = call.graph.num_inputs, x.shape[-1]
        self.input_count = call.candidates.num_inputs
        self.target_count, self.channels = call.graph.num_outputs, self.bias.shape[1]
        self.width, self.projects = max(self.in_channels, self.channels), tensors[2] is not None
        self.launchers = Launchers(
            *(device, x.dtype, self.in_channels, self.channels, self.projects),
            *(get_kind(call.candidates), is_tf32_allowed()),
        )
        self.key = launch.get_placeholder(device, torch.int64) if call.key is None else call.key
        self.edge_arguments = (
            call.graph.num_edges,
            self.index.is_weighted,
            dropout.threshold(call.dropout),
            dropout.kept_scale(call.dropout),
        )
        # A chunk has at least `width` rows, so its partial gradients are no larger than they are.
        chunk_rows = max(self.launchers.matrix_rows, self.width)
        chunk_count = count_blocks(max(self.source_count, self.target_count), chunk_rows)
        self.chunk_count = max(
            min(chunk_count, MAX_CHUNKS // self.candidate_count, MAX_CHUNKS_EACH), 1
        )

    def _allocate(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        if 0 in shape:
            return launch.get_placeholder(self.device, dtype)
        return launch.allocate(self.device, *shape, dtype=dtype)

    def _count_edge_programs(self, segments: Segments) -> int:
        tile_count = count_blocks(segments.table.shape[0], self.launchers.edge_rows)
        limit = max(MAX_EDGE_PROGRAMS // self.candidate_count, 1)
        return min(tile_count, limit, MAX_EDGE_PROGRAMS_EACH)

    def run_forward(self) -> tuple[list[Tensor], Sequence[Tensor]]:
        launchers, candidates, index = self.launchers, self.call.candidates, self.index
        K, W, C = self.candidate_count, candidates.num_weights, self.channels
        source_count, target_count = self.source_count, self.target_count
        segments, slot_count = index.incoming.table, index.incoming.slot_count

        z = self._allocate(W * self.projects, source_count, C)
        if self.projects:
            launchers.project_sources(
                count_blocks(source_count, launchers.matrix_rows) * K,
                *(self.table, self.x, self.project, z, K, source_count, self.input_count),
            )
        aggregates, statistics = self._allocate(W, slot_count, C), self._allocate(W, slot_count, 4)
        argmaxes = self._allocate(candidates.num_maxima, slot_count, C, dtype=torch.int32)
        program_count = self._count_edge_programs(index.incoming)
        launchers.aggregate_segments(
            program_count * K,
            *(self.table, index.incoming_edges, segments, index.root_row),
            *(z if self.projects else self.x, self.attention, self.key),
            *(aggregates, statistics, argmaxes, program_count, segments.shape[0]),
            *(source_count, target_count, slot_count, self.input_count, *self.edge_arguments),
        )
        mlp_rows = self._allocate(candidates.num_mlps, 2, target_count, C)
        mix_weights = self._allocate(K)
        launchers.complete_aggregates(
            self.chunk_count * K,
            *(self.table, index.incoming.partials, self.mix, self.mlp_weight, self.mlp_bias),
            *(aggregates, statistics, argmaxes, mlp_rows, mix_weights),
            *(K, self.chunk_count, target_count, slot_count, int(self.call.softmax)),
        )
        output_count, shape = (
            candidates.num_outputs,
            get_output_shape(self.call.graph, candidates, C),
        )
        y = launch.allocate(self.device, *shape, dtype=self.x.dtype)
        launchers.mix_candidates(
            count_blocks(target_count, launchers.vector_rows) * output_count,
            *(self.table, self.x, index.root_row, aggregates, mlp_rows, self.bias, mix_weights, y),
            *(K, output_count, self.input_count, target_count, slot_count),
        )
        return [y], (z, aggregates, statistics, argmaxes, mlp_rows, mix_weights)

    def run_backward(
        self, saved: Sequence[Tensor], output_grads: Sequence[Tensor], needs: Sequence[bool]
    ) -> list[Tensor | None]:
        launchers, candidates, index = self.launchers, self.call.candidates, self.index
        K, W, C = self.candidate_count, candidates.num_weights, self.channels
        source_count, target_count = self.source_count, self.target_count
        source_slots, target_slots = index.outgoing.slot_count, index.incoming.slot_count
        chunk_count, input_count = self.chunk_count, self.input_count
        z, aggregates, statistics, argmaxes, mlp_rows, mix_weights = saved
        y_grad = make_dense(output_grads[0], self.x.dtype)
        offsets, partial_rows = self._lay_out_gradients(needs)
        logit_offset, project_offset, attention_offset, bias_offset, *mlp_offsets = offsets

        partials = self._allocate(chunk_count, partial_rows, C)
        if candidates.is_replaceable:  # no program writes the rows that no candidate uses
            partials.zero_()
        aggregate_grads = self._allocate(W, target_count, C)
        records, mlp_grads = self._allocate(W, target_count, 4), self._allocate(*mlp_rows.shape)
        launchers.backpropagate_targets(
            chunk_count * K,
            *(self.table, self.x, index.root_row, aggregates, mlp_rows, self.bias, statistics),
            *(mix_weights, self.mlp_weight, y_grad, aggregate_grads, records, mlp_grads, partials),
            *(K, chunk_count, candidates.num_outputs, input_count, target_count, target_slots),
            *(partial_rows, bias_offset, mlp_offsets[1]),
        )

        skipped_inputs = self._find_skipped_inputs(needs)
        edge_weights = 0 if skipped_inputs == ALL_INPUTS else W
        outgoing_programs = self._count_edge_programs(index.outgoing)
        incoming_programs = self._count_edge_programs(index.incoming) * launchers.reads_targets
        source_grads = self._allocate(edge_weights, source_slots, C)
        root_grads = self._allocate(edge_weights * launchers.reads_targets, target_slots, C)
        attention_partials = self._allocate(
            edge_weights, outgoing_programs + incoming_programs, 3, C
        )
        launchers.backpropagate_edges(
            (outgoing_programs + incoming_programs) * K if edge_weights else 0,
            *(self.table, index.outgoing_edges, index.outgoing.table),
            *(index.incoming_edges, index.incoming.table, index.root_row),
            *(z if self.projects else self.x, self.attention, self.key),
            *(aggregate_grads, argmaxes, records, source_grads, root_grads, attention_partials),
            *(outgoing_programs, incoming_programs),
            *(index.outgoing.table.shape[0], index.incoming.table.shape[0]),
            *(source_count, target_count, source_slots, target_slots),
            *(input_count, skipped_inputs, *self.edge_arguments),
        )
        del aggregate_grads, records

        launchers.backpropagate_sources(
            chunk_count * K,
            *(self.table, index.outgoing.partials, index.incoming.partials, index.target_row),
            *(self.x, aggregates, mlp_rows, mix_weights, mlp_grads),
            *(source_grads, root_grads, attention_partials, partials),
            *(K, chunk_count, input_count, skipped_inputs, source_count, target_count),
            *(source_slots, target_slots, outgoing_programs, incoming_programs, partial_rows),
            *(logit_offset, attention_offset, project_offset, mlp_offsets[0]),
        )
        del root_grads, mlp_grads

        x_rows = source_count if needs[0] else 0
        x_grad = launch.allocate(self.device, x_rows, *self.x.shape[1:], dtype=self.x.dtype)
        totals = self._allocate(partial_rows * C)
        sum_programs = count_blocks(partial_rows * C, SUM_TILE["SUM_COLUMNS"])
        launchers.backpropagate_inputs(
            sum_programs + count_blocks(x_rows, launchers.input_rows) * input_count,
            *(self.table, index.target_row, self.project, mix_weights, y_grad, source_grads),
            *(partials, x_grad, totals, K, chunk_count, candidates.num_outputs, input_count),
            *(skipped_inputs, source_count, source_slots, partial_rows, sum_programs),
        )
        weights = self.mix, self.project, self.attention, self.bias, self.mlp_weight, self.mlp_bias
        return [x_grad if needs[0] else None] + [
            totals.as_strided(weight.shape, weight.stride(), max(offset, 0) * C) if need else None
            for weight, offset, need in zip(weights, offsets, needs[1:], strict=True)
        ]

    def _lay_out_gradients(self, needs: Sequence[bool]) -> tuple[list[int], int]:
        """Each weight's first row in a chunk of `partials`, or -1, and the number of rows.

        The gradient of `mix_weights` comes first. Without a softmax, it is also that of `mix`.
        """
        W, M = self.call.candidates.num_weights, self.call.candidates.num_mlps
        mix_rows = count_blocks(self.candidate_count, self.channels)
        sizes = [mix_rows, W * self.in_channels, 3 * W, W, 2 * M * self.channels, M]
        is_stored = [needs[1] and self.call.softmax, needs[2], needs[3], True, needs[5], True]
        *firsts, row_count = accumulate(map(int.__mul__, sizes, is_stored), initial=mix_rows)
        return [
            first if stored else -1 for first, stored in zip(firsts, is_stored, strict=True)
        ], row_count

    def _find_skipped_inputs(self, needs: Sequence[bool]) -> int:
        """The bit set of the inputs whose candidates need no pass over the edges."""
        needs_x, _, needs_project, needs_attention = needs[:4]
        if needs_project or needs_attention:
            return 0
        if not needs_x:
            return ALL_INPUTS
        return sum(flag << i for i, flag in enumerate(self.call.constant_inputs[:31]))
