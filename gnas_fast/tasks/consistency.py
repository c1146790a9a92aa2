"""Consistency training: learning from the unlabelled nodes too."""

import copy
from typing import Self

import torch
from torch import Tensor

from gnas_fast.spaces import NODE, Outputs
from gnas_fast.tasks.node_splits import LabelledNodes

_MEMORY = 0.8  # the share of the running mean that outlasts a step
_TEMPERATURE = 0.3
_RAMP_STEPS = 50  # the first predictions are noise, so their pull starts at 0
MOST_UNLABELLED = 2048  # nodes in a mini-batch


class ConsistentLabels:
    """The labels' loss, plus a pull of each node's prediction towards its own sharpened past.

    The past is a running mean over the steps so far, each with its own dropout, so a step needs
    one pass only. It belongs to one training run.
    """

    def __init__(self, labelled: LabelledNodes, classes: int, weight: float) -> None:
        self.labelled, self.weight = labelled, weight
        self.rows = labelled.query.nodes[NODE]
        nodes, device = len(labelled.query.features[NODE]), self.rows.device
        self.query = labelled.query.about({NODE: torch.arange(nodes, device=device)})
        # Classes first: PyTorch's softmax is slow along a short last axis.
        self.past = torch.full((classes, nodes), 1 / classes, device=device)
        self.ramp = torch.zeros((), device=device)

    def __len__(self) -> int:
        return len(self.labelled)

    def part(self, index: Tensor) -> Self:
        """These labels, with as large a share of all nodes. It keeps the same past."""
        part, nodes = copy.copy(self), self.past.shape[1]
        others = torch.randint(nodes, (min(nodes * len(index) // len(self), MOST_UNLABELLED),))
        ids, places = torch.cat([self.rows[index], others]).unique(return_inverse=True)
        part.labelled, part.rows = self.labelled.part(index), places[: len(index)]
        part.query = self.query.about({NODE: ids})
        return part

    def loss(self, outputs: Outputs) -> Tensor:
        now, ids = outputs[NODE].T.contiguous().softmax(0), self.query.nodes[NODE]
        if now.shape == self.past.shape:
            past = self.past.lerp_(now.detach(), 1 - _MEMORY)
        else:
            past = self.past[:, ids] = self.past[:, ids].lerp(now.detach(), 1 - _MEMORY)
        self.ramp.add_(1 / _RAMP_STEPS).clamp_(max=1)
        target = (past.log() / _TEMPERATURE).softmax(0)
        pull = (now - target).square().sum() * (self.weight / now.shape[1])
        return self.labelled.loss(self._labelled(outputs)) + self.ramp * pull

    def score(self, outputs: Outputs) -> float:
        return self.labelled.score(self._labelled(outputs))

    def _labelled(self, outputs: Outputs) -> Outputs:
        return {NODE: outputs[NODE].index_select(0, self.rows)}
