"""What the plain modules share: their weights, and keeping an index while its graph is the same."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from gnas_fast.spaces import Architecture, Network, Query
from gnas_fast.spaces.layered import LayeredNetwork, Plan

T = TypeVar("T")

_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class Memo:
    """The results for the latest few inputs.

    It compares tensors with private copies, since no counter sees a change made through NumPy.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: list[tuple[list[Any], Any]] = []  # newest last

    @torch._disable_dynamo  # unlike torch.compiler.disable, it imports the compiler lazily
    def get(self, inputs: Sequence[Any], make: Callable[[], T]) -> T:
        # What is made in inference mode cannot take part in training later.
        inputs = [*inputs, torch.is_inference_mode_enabled()]
        entries = self._entries
        entry = next((x for x in reversed(entries) if _same(x[0], inputs)), None)
        if entry is None:
            entry = [x.detach().clone() if isinstance(x, Tensor) else x for x in inputs], make()
        self._entries = [*(x for x in entries if x is not entry), entry][-self._size :]
        return entry[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, (self._size,)  # a copy starts empty


class PlainModule(nn.Module):
    def __init__(self, network: Network, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.network = copy.deepcopy(network).requires_grad_()
        self.network.zero_grad()
        self.training = network.training
        self._graphs = Memo(2)  # one to train on, and one to validate on

    def reset_parameters(self) -> None:
        """Draw new weights, as a retraining run does."""
        self.network.load_state_dict(self.network.space.network(self.architecture).state_dict())

    def _reaching_all_weights(self, y: Tensor) -> Tensor:
        """A graph may leave weights out, but DistributedDataParallel waits for every gradient."""
        if not (y.requires_grad and distributed.is_available() and distributed.is_initialized()):
            return y
        return y + torch.cat([x.flatten()[:0] for x in self.parameters()]).sum().to(y.dtype)


class Indexed:
    """A network's plan for one graph and one set of nodes, which takes any features."""

    def __init__(self) -> None:
        self._index: Plan | None = None  # its `inputs` are the rows to read
        self._plans = Memo(1)

    @torch._disable_dynamo  # indexing calls native code, and depends on the tensors' values
    def plan(self, network: Network, query: Query) -> Any:
        features = query.features.values()
        if any(x.requires_grad for x in features):
            return self._plan(network, query)
        parts = [[x.shape, x.indices(), x.values()] if x.is_sparse else [x] for x in features]
        settings = [*query.features, query.time, next(network.parameters()).dtype]
        return self._plans.get([*settings, *chain(*parts)], lambda: self._plan(network, query))

    def _plan(self, network: Network, query: Query) -> Any:
        if not isinstance(network, LayeredNetwork):
            return network.plan(query)
        network.last_rows(query)  # refuses features that do not fit
        if self._index is None:
            (self._index,) = network.altered(read=lambda _, rows, sparse=False: rows).plan(query)
        return [replace(self._index, inputs=network.read(query, self._index.inputs))]


def _same(old: Sequence[Any], new: Sequence[Any]) -> bool:
    return len(old) == len(new) and all(map(_equal, old, new))


def _equal(old: Any, new: Any) -> bool:
    if not (isinstance(old, Tensor) and isinstance(new, Tensor)):
        return type(old) is type(new) and old == new
    if (old.shape, old.dtype, old.device) != (new.shape, new.dtype, new.device):
        return False
    if old.is_floating_point():  # by their bits, so that a NaN equals itself
        old, new = (x.detach().view(_BITS[x.itemsize]) for x in (old, new))
    if old.is_cpu:  # NumPy compares with vector instructions
        return bool((old.numpy() == new.detach().numpy()).all())
    return torch.equal(old, new)
