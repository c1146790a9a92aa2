"""Taking over the settings and weights of PyTorch Geometric's layers."""

from collections.abc import Callable
from typing import Any

import torch

from gnas_fast.extras import require_pyg
from gnas_fast.nn.mixed import create_edge_mask_guard

require_pyg("gnas_fast.nn.pyg (FusedConv.from_pyg and MessageLayer)")

from torch_geometric.nn import GATConv, GCNConv, MessagePassing  # noqa: E402

# Options that no candidate computes, with the value that leaves each off.
_FIXED = {
    "aggr": "add",
    "flow": "source_to_target",
    "improved": False,
    "negative_slope": 0.2,
    "edge_dim": None,
    "residual": False,
}
_COMPUTING_METHODS = (
    "forward",
    "message",
    "message_and_aggregate",
    "aggregate",
    "update",
    "edge_update",
    "propagate",
    "edge_updater",
)


@torch.no_grad()
def take_over(make: Callable[..., Any], layer: Any) -> Any:
    if not isinstance(layer, GCNConv | GATConv):
        raise TypeError(f"layer must be a GCNConv or a GATConv, not {type(layer).__name__}")
    _check_not_customised(layer)
    for option, value in _FIXED.items():
        found = getattr(layer, option, value)
        if found != value and (option, found) != ("aggr", "sum"):
            raise ValueError(f"FusedConv cannot compute a layer with {option}={found!r}")
    linears = [layer.lin] if layer.lin is not None else [layer.lin_src, layer.lin_dst]
    if any(torch.nn.parameter.is_lazy(linear.weight) for linear in linears):
        raise ValueError("the layer's in_channels are not known yet: call it once first")
    widths = tuple(linear.weight.shape[1] for linear in linears)
    if isinstance(layer, GATConv):
        candidate = "gat-sum-linear"
        options = {"heads": layer.heads, "concat": layer.concat, "dropout": layer.dropout}
    else:
        candidate, options = "gcn-sum-linear" if layer.normalize else "const-sum-linear", {}
    with torch.random.fork_rng(devices=[]):
        conv = make(
            widths if len(widths) == 2 else widths[0],
            layer.out_channels,
            candidate,
            add_self_loops=layer.add_self_loops,
            bias=layer.bias is not None,
            **options,
        ).to(linears[0].weight)
    for matrix, linear in zip(conv.project, linears, strict=True):
        matrix.copy_(linear.weight.unflatten(0, (-1, layer.out_channels)).mT)
        matrix.requires_grad_(linear.weight.requires_grad)
    if layer.bias is not None:
        conv.bias.copy_(layer.bias.view(-1, layer.out_channels))
        conv.bias.requires_grad_(layer.bias.requires_grad)
    conv.attention.requires_grad_(getattr(layer, "att_src", linears[0].weight).requires_grad)
    if isinstance(layer, GATConv):
        if layer.att_src.requires_grad != layer.att_dst.requires_grad:
            raise ValueError("att_src and att_dst become one parameter: freeze both or neither")
        conv.accepts_edge_weight = False
        conv.attention[:, :2] = torch.cat([layer.att_src, layer.att_dst]).transpose(0, 1)
    return conv.train(layer.training)


def _check_not_customised(layer: Any) -> None:
    base = GATConv if isinstance(layer, GATConv) else GCNConv
    for owner in [layer, *(x for x in type(layer).__mro__ if x not in base.__mro__)]:
        for name in _COMPUTING_METHODS:
            method = vars(owner).get(name)
            # PyG generates `propagate` and `edge_updater` for each subclass, and rebinds them.
            generated = [getattr(layer, f"_{kind}_{name}", None) for kind in ("jinja", "orig")]
            known = [getattr(x, "__func__", x) for x in generated if x is not None]
            is_generated = (
                hasattr(layer, f"_jinja_{name}") and getattr(method, "__func__", method) in known
            )
            if method is not None and not is_generated:
                raise TypeError(
                    f"FusedConv computes {base.__name__}, but this {type(layer).__name__} "
                    f"overrides its method {name}"
                )
    for name, hooks in vars(layer).items():
        if name.endswith(("forward_hooks", "forward_pre_hooks")) and hooks:
            raise ValueError(f"FusedConv cannot run the layer's {name}: remove them first")


class EdgeMaskGuard(MessagePassing):
    """A fused layer's child, which PyG's explainers find. It refuses their edge masks."""

    flow = "source_to_target"

    def __init__(self) -> None:
        torch.nn.Module.__init__(self)  # it passes no messages, so it needs no generated code

    @property
    def explain(self) -> None:
        return None

    @explain.setter
    def explain(self, is_enabled: bool | None) -> None:
        if is_enabled:
            raise NotImplementedError(
                "gnas_fast's fused layers cannot apply an explainer's edge mask. Call "
                "torch_geometric.explain.algorithm.utils.clear_masks(model), then explain with "
                "edge_mask_type=None or with PyG's own layers"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return create_edge_mask_guard, ()  # so that a pickled layer loads without PyG

    def __repr__(self) -> str:
        return "EdgeMaskGuard()"


class MessageLayer(MessagePassing):
    """A fused layer in the form that `to_hetero` recognises, and so copies for each relation."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer, self.add_self_loops = layer, layer.add_self_loops

    def reset_parameters(self) -> None:
        self.layer.reset_parameters()

    def register_message_forward_hook(self, hook: Any) -> Any:
        raise NotImplementedError(
            "a fused layer materialises no messages, so it takes no message hook, which "
            "to_hetero_with_bases needs: use to_hetero or HeteroConv"
        )

    def forward(self, x: Any, edge_index: Any, edge_weight: Any = None) -> Any:
        return self.layer(x, edge_index, edge_weight)
