"""The attention in plain PyTorch: its definition, and the oracle for the kernels."""

from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gnas_fast.ops.attention.function import NORM_EPSILON
from gnas_fast.ops.attention.maps import fold_maps
from gnas_fast.ops.attention.plan import AttentionPlan
from gnas_fast.ops.segments import segment_softmax, segment_sum


def compute(plan: AttentionPlan, *tensors: Any) -> list[Tensor]:
    *inputs, node_maps, relation_maps, prior, update, norm, gate = tensors
    query, send = node_maps[:, 0], fold_maps(plan.group_prototypes, node_maps, relation_maps, prior)
    blocks, channels = plan.blocks, update.shape[-1]
    h = [_all_rows(plan, c, rows.flatten(0, -2)) for c, rows in enumerate(inputs)]
    outputs, targeted, node_choice = [], blocks.targeted.tolist(), blocks.node_choice.tolist()
    for c, name in enumerate(blocks.types):
        times = []
        for t, own in enumerate(h[c]):
            y = own
            if targeted[t][c]:
                q = _affine(own, query[node_choice[t][c]])
                y = own + _affine(F.gelu(_attend(plan, h, t, c, q, send, gate)), update[c])
                if norm is not None:
                    y = F.layer_norm(y, [channels], norm[c, 0], norm[c, 1], NORM_EPSILON)
            times.append(y)
        outputs.append(torch.cat(times)[plan.rows[name]])
    return [y.view(shape) for y, shape in zip(outputs, plan.get_output_shapes(inputs), strict=True)]


def _attend(
    plan: AttentionPlan,
    h: list[Tensor],
    t: int,
    c: int,
    q: Tensor,
    send: Tensor,
    gate: Tensor | None,
) -> Tensor:
    """`m` [N, C] for the nodes of type c at time t."""
    blocks, q = plan.blocks, q.unflatten(1, (send.shape[2], -1))
    scores, messages, targets = [], [], []
    groups = blocks.group[t].tolist()  # not tensors, whose values a tracer would refuse to read
    for s, r in product(range(blocks.window), range(len(blocks.relations))):
        links = plan.slices[s].get(blocks.relations[r])
        if groups[s][r] < 0 or blocks.target_type[r] != c or links is None:
            continue
        source, target = links.edge_index
        sent = _affine(h[blocks.source_type[r]][s, source], send[groups[s][r]])
        key, message = sent.transpose(1, 2)  # [E, H, w] each
        if links.weight is not None:
            message = message * links.weight.to(q.dtype)[:, None, None]
        scores.append((q[target] * key).sum(2) + (0 if gate is None else gate[t, s, r]))
        messages.append(message)
        targets.append(target)
    if not targets:
        return torch.zeros_like(q).flatten(1)
    target = torch.cat(targets)
    weight = segment_softmax(torch.cat(scores), target, len(q))
    return segment_sum(weight[:, :, None] * torch.cat(messages), target, len(q)).flatten(1)


def _affine(x: Tensor, matrix: Tensor) -> Tensor:
    return x @ matrix[..., :-1, :] + matrix[..., -1:, :]


def _all_rows(plan: AttentionPlan, c: int, given: Tensor) -> Tensor:
    """[T, N, C], with zeros in the rows that the plan does not read."""
    T, size, channels = plan.blocks.window, plan.sizes[c], given.shape[1]
    times = 1 if plan.static else T
    rows = given.new_zeros(times * size, channels)
    rows = rows.index_copy(0, plan.inputs[plan.blocks.types[c]], given)
    return rows.view(times, size, channels).expand(T, -1, -1)
