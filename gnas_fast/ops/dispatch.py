"""Autograd and dispatch, shared by both operators and all back ends.

A *call* holds an operator's constants (graph, tables). Its tensors come as a flat sequence whose
first one sets the outputs' dtype and device; absent ones are None. An operator's folder has

    reference.py   compute(call, *tensors) -> outputs
    <backend>.py   forward(call, tensors, keep) -> outputs, saved
                   backward(call, tensors, saved, output_grads, needs) -> a gradient per tensor

`keep` says whether a backward pass will follow. `saved` is a tuple of tensors. A back end takes
any strides and any mix of the fused dtypes, and returns a gradient wherever `needs` is true.
"""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor

from gnas_fast import native
from gnas_fast.ops.backends import backend_for

Tensors = Sequence[Any]  # of Tensor or None


class Call(Protocol):
    @property
    def operator(self) -> str:
        """The name of the operator's folder."""


@cache
def kernels(operator: str, backend: str) -> ModuleType:
    return import_module(f"gnas_fast.ops.{operator}.{backend}")


def run(call: Call, tensors: Tensors) -> Sequence[Tensor]:
    if torch._C._get_tracing_state():
        raise NotImplementedError("gnas_fast does not support torch.jit.trace; use torch.compile")
    backend = backend_for(tensors[0])
    if backend == "reference":
        return run_reference(call, tensors)
    module = kernels(call.operator, backend)
    if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors):
        return _Fused.apply(module, call, *tensors)
    return module.forward(call, tensors, False)[0]


def run_reference(call: Call, tensors: Tensors) -> list[Tensor]:
    """Like the kernels, this computes in float32 at least, whatever autocast says."""
    dtype = tensors[0].dtype
    wide = [t if t is None else t.to(torch.promote_types(dtype, torch.float32)) for t in tensors]
    with torch.autocast(tensors[0].device.type, enabled=False):
        return [y.to(dtype) for y in kernels(call.operator, "reference").compute(call, *wide)]


def reference_gradients(
    call: Call, tensors: Tensors, output_grads: Sequence[Tensor], needs: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients as a differentiable function of the tensors."""
    wanted = {i: t for i, t in enumerate(tensors) if needs[i]}
    pull_back = torch.func.vjp(
        lambda free: run_reference(call, [free.get(i, t) for i, t in enumerate(tensors)]), wanted
    )[1]
    (grads,) = pull_back(list(output_grads))
    return [grads.get(i) for i in range(len(tensors))]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, module: ModuleType, call: Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        outputs, saved = module.forward(call, tensors, True)
        ctx.module, ctx.call, ctx.saved_dtypes = module, call, None
        if torch._C._autograd._top_saved_tensors_default_hooks(False):
            # A hook may round floats. These buffers hold indices too, and must keep their bits.
            ctx.saved_dtypes = [buffer.dtype for buffer in saved]
            saved = [x.view(torch.int32) if x.is_floating_point() else x for x in saved]
        ctx.save_for_backward(*tensors, *saved)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
        needs, kept = ctx.needs_input_grad[2:], ctx.saved_tensors
        tensors, saved = kept[: len(needs)], kept[len(needs) :]
        if ctx.saved_dtypes:
            saved = [x.view(dtype) for x, dtype in zip(saved, ctx.saved_dtypes, strict=True)]
        is_batched = native.under_transform() or any(map(is_legacy_batchedtensor, output_grads))
        if is_batched or torch.is_grad_enabled():  # the latter: a second derivative will follow
            return None, None, *reference_gradients(ctx.call, tensors, output_grads, needs)
        return None, None, *ctx.module.backward(ctx.call, tensors, saved, output_grads, needs)
