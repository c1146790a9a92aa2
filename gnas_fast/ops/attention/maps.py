"""Folding the relation maps into the node maps, for the reference and the C++ kernels.

The maps are linear, so multiplying them once per group saves a product for every row. The folded
maps are [groups, 2, H, C + 1, w], and take h to `K(h) A p / √w` and to `V(h) M`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def fold_maps(
    group_prototypes: Tensor, node_maps: Tensor, relation_maps: Tensor, prior: Tensor
) -> Tensor:
    first, second, _ = _select_factors(group_prototypes, node_maps, relation_maps, prior)
    with torch.autocast(prior.device.type, enabled=False):
        return first @ second


def unfold_gradients(
    group_prototypes: Tensor,
    node_maps: Tensor,
    relation_maps: Tensor,
    prior: Tensor,
    query_grad: Tensor,
    folded_grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `node_maps`, `relation_maps` and `prior`."""
    node, relation = group_prototypes
    first, second, scale = _select_factors(group_prototypes, node_maps, relation_maps, prior)
    with torch.autocast(prior.device.type, enabled=False):
        first_grad, second_grad = folded_grad @ second.mT, first.mT @ folded_grad
    node_grad = F.pad(query_grad.unsqueeze(1), (0, 0, 0, 0, 0, 2))
    node_grad[:, 1:].index_add_(0, node, first_grad.transpose(2, 3).flatten(3))
    scaled_grad = torch.zeros_like(relation_maps).index_add_(0, relation, second_grad)
    prior_grad = (scaled_grad[:, 0] * relation_maps[:, 0]).sum((2, 3)) * second.shape[-1] ** -0.5
    return node_grad, scaled_grad * scale, prior_grad


def _select_factors(
    group_prototypes: Tensor, node_maps: Tensor, relation_maps: Tensor, prior: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each group's two factors, and the scale that the second includes."""
    heads, width = relation_maps.shape[2:4]
    node, relation = group_prototypes
    scale = F.pad(prior[:, None, :, None, None] * width**-0.5, (0,) * 7 + (1,), value=1)
    first = node_maps[:, 1:].index_select(0, node).unflatten(-1, (heads, width)).transpose(2, 3)
    return first, (relation_maps * scale).index_select(0, relation), scale
