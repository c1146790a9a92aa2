"""The mixed operation in plain PyTorch: its definition, and the oracle for the kernels."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from gnas_fast.graph.adjacency import Edges, inverse_root
from gnas_fast.ops.mixed import dropout
from gnas_fast.ops.mixed.candidates import ACTIVATIONS, AGGREGATORS, COEFFICIENTS, IDENTITY, NONE
from gnas_fast.ops.mixed.function import MixedCall
from gnas_fast.ops.segments import segment_extreme, segment_softmax, segment_sum


def _gat(u: Tensor, v: Tensor, a: Tensor) -> Tensor:
    return F.leaky_relu(u @ a[0] + v @ a[1], 0.2)


# u, v: [E, C], the rows of z at each edge's source and target; a: a_src, a_dst, a_out
SCORES: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "gat": _gat,
    "sym_gat": lambda u, v, a: _gat(u, v, a) + _gat(v, u, a),
    "cos": lambda u, v, a: (a[0] * u * a[1] * v).sum(1),
    "linear": lambda u, v, a: torch.tanh(u @ a[0]),
    "gene_linear": lambda u, v, a: torch.tanh(a[0] * u + a[1] * v) @ a[2],
}
ACTIVATE: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "relu6": F.relu6,
    "elu": F.elu,
    "linear": lambda y: y,
    "softplus": F.softplus,
}


def compute(
    call: MixedCall,
    x: Tensor,
    mix: Tensor,
    project: Tensor | None,
    attention: Tensor,
    bias: Tensor,
    mlp_weight: Tensor,
    mlp_bias: Tensor,
) -> list[Tensor]:
    edges, mix = call.graph.edges, mix.softmax(0) if call.softmax else mix
    outputs = [x.new_zeros(len(edges.own), bias.shape[1])] * call.candidates.num_outputs
    for k, unit in enumerate(call.candidates.units):
        z, row = x if x.dim() == 2 else x[:, unit.input], unit.weights
        if unit.coefficient == NONE:
            y = torch.zeros_like(outputs[0])
        elif unit.coefficient == IDENTITY:
            y = z[edges.own]
        else:
            z = z if project is None else z @ project[row]
            e = coefficients(call, k, z, attention[row])
            e = e if edges.weight is None else e * edges.weight.to(e.dtype)
            y = aggregate(AGGREGATORS[unit.aggregator], e[:, None] * z[edges.source], edges)
            if unit.mlp >= 0:
                first, second = mlp_weight[unit.mlp]
                y = F.relu(y @ first + mlp_bias[unit.mlp]) @ second
            y = ACTIVATE[ACTIVATIONS[unit.activation]](y + bias[row])
        outputs[unit.output] = outputs[unit.output] + mix[k] * y
    return [torch.stack(outputs, 1).squeeze(1)]


def coefficients(call: MixedCall, k: int, z: Tensor, attention: Tensor) -> Tensor:
    """`e_uv` of candidate k for each edge, after dropout."""
    edges = call.graph.edges
    name, own = COEFFICIENTS[call.candidates.units[k].coefficient], edges.own[edges.target]
    if name == "const":
        e = z.new_ones(len(own))
    elif name == "gcn":
        scale = inverse_root(edges.degree.to(z.dtype))
        e = scale[edges.source] * scale[own]
    else:
        score = SCORES[name](z[edges.source], z[own], attention)
        e = segment_softmax(score, edges.target, len(edges.own))
    if call.key is None:
        return e
    kept = dropout.draws(call.key, k, edges.id) >= dropout.threshold(call.dropout)
    return e * kept * dropout.kept_scale(call.dropout)


def aggregate(name: str, messages: Tensor, edges: Edges) -> Tensor:
    target, count = edges.target, len(edges.own)
    if name == "max":  # of tied edges the first, whose source id is the lowest; NaN always wins
        is_peak = messages == segment_extreme(messages, target, count, "amax")[target]
        place = torch.arange(len(target), device=target.device)[:, None]
        rank = torch.where(is_peak | messages.isnan(), place, len(target))
        messages = messages.where(place == segment_extreme(rank, target, count, "amin")[target], 0)
    total = segment_sum(messages, target, count)
    if name == "mean":
        degree = segment_sum(torch.ones_like(target), target, count)
        return total / degree.clamp(min=1)[:, None]
    return total
