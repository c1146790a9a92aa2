"""Uniform draws among the pairs that are not links."""

import torch
from torch import Tensor


class NonLinks:
    """The cells of a `sources` × `targets` grid that are not in `excluded` [2, pairs].

    A draw picks the k-th free cell directly. Without rejection its shape is fixed, it never
    waits on the host, and a nearly complete graph costs no more than a sparse one.
    """

    def __init__(self, excluded: Tensor, sources: int, targets: int) -> None:
        taken = (excluded[0] * targets + excluded[1]).unique()
        self._free_before = taken - torch.arange(len(taken), device=taken.device)
        self._targets = targets
        self.count = sources * targets - len(taken)

    def draw(self, size: int, generator: torch.Generator | None = None) -> Tensor:
        """[2, size]. A CPU `generator` gives the same pairs on every device."""
        device = self._free_before.device
        rank = torch.randint(
            self.count,
            (size,),
            generator=generator,
            device=generator.device if generator else device,
        ).to(device)
        cell = rank + torch.searchsorted(self._free_before, rank, right=True)
        source = cell // self._targets
        return torch.stack([source, cell - source * self._targets])
