"""Gradients and Adam steps for one set of parameters at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

Gradients = Sequence[Tensor | None]

_NEWEST_SHARE = 0.05  # in a running mean of weights


@contextmanager
def frozen(network: nn.Module) -> Iterator[None]:
    """Let only what an `Adam` thaws require gradients. The kernels skip all the others."""
    network.requires_grad_(False)
    try:
        yield
    finally:
        network.requires_grad_(True)


def averaging(train: Callable[[], None], network: nn.Module) -> Callable[[], None]:
    """`train`, but between its calls the network holds a running mean of its weights."""
    live = [parameter.detach() for parameter in network.parameters()]
    latest, mean = ([tensor.clone() for tensor in live] for _ in range(2))

    def train_and_average() -> None:
        torch._foreach_copy_(live, latest)
        train()
        torch._foreach_copy_(latest, live)
        torch._foreach_lerp_(mean, live, _NEWEST_SHARE)
        torch._foreach_copy_(live, mean)

    return train_and_average


class Adam:
    """Fused Adam with its state on the device, so that a CUDA graph can hold a step.

    It calls the kernel behind `torch.optim.Adam`, since building that class imports the
    compiler, which takes longer than a small search.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        rate: float,
        decay: float = 0.0,
        undecayed: Sequence[Tensor] = (),
    ) -> None:
        self.parameters = [p for p in parameters if p.numel()]
        self.rate = rate
        exempt = set(undecayed)
        self._decays = [0.0 if p in exempt else decay for p in self.parameters]
        self._states = [
            (p.detach(), torch.zeros_like(p), torch.zeros_like(p)) for p in self.parameters
        ]
        self._steps = torch.zeros((), dtype=torch.float32, device=parameters[0].device)

    def reset_state(self) -> None:
        """Zero the moments and the step count in place."""
        torch._foreach_zero_([self._steps, *(x for _, *moments in self._states for x in moments)])

    def minimise(self, loss: Callable[[], Tensor]) -> Tensor:
        """Take one step, and return the loss from before it."""
        with self.thawed():
            value = loss()
            self.step(self.gradients(value))
        return value.detach()

    @contextmanager
    def thawed(self) -> Iterator[None]:
        for parameter in self.parameters:
            parameter.requires_grad = True
        try:
            with torch.enable_grad():
                yield
        finally:
            for parameter in self.parameters:
                parameter.requires_grad = False

    def gradients(self, loss: Tensor) -> Gradients:
        return torch.autograd.grad(loss, self.parameters, allow_unused=True)

    def step(self, gradients: Gradients) -> None:
        self._steps += 1
        groups: dict[float, list[tuple[Tensor, ...]]] = {}
        touched: list[tuple[Tensor, Tensor, Tensor]] = []
        for decay, state, gradient in zip(self._decays, self._states, gradients, strict=True):
            if gradient is not None and gradient.is_sparse:  # only its rows take the step
                gradient = gradient.coalesce()
                rows = gradient.indices()[0]
                parts = [whole.index_select(0, rows) for whole in state]
                touched += [(whole, rows, part) for whole, part in zip(state, parts, strict=True)]
                groups.setdefault(decay, []).append((gradient.values().contiguous(), *parts))
            elif gradient is not None:  # the fused kernel ignores strides
                groups.setdefault(decay, []).append((gradient.contiguous(), *state))
        for decay, group in groups.items():
            grads, values, means, squares = zip(*group, strict=True)
            torch._fused_adam_(
                values,
                grads,
                means,
                squares,
                (),
                (self._steps,) * len(group),
                lr=self.rate,
                beta1=0.9,
                beta2=0.999,
                weight_decay=decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )
        for whole, rows, part in touched:
            whole.index_copy_(0, rows, part)
