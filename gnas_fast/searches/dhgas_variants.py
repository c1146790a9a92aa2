"""What DHGAS is compared with on its own space: other searches, and named architectures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from gnas_fast.searches.dhgas import DHGAS, AttentionMethod
from gnas_fast.searches.finalists import Finalist, best_sampled
from gnas_fast.searches.method import Method
from gnas_fast.searches.trainer import Trainer
from gnas_fast.searches.windowed import TRAINING_DEFAULTS
from gnas_fast.spaces import Architecture, AttentionSpace
from gnas_fast.spaces.attention_choices import Decision
from gnas_fast.spaces.attention_named import named_layout
from gnas_fast.tasks import WindowedData


@dataclass(frozen=True, kw_only=True)
class DARTS(DHGAS):
    """All decisions in one stage, as long as those of DHGAS together (Liu et al. 2019)."""

    name: ClassVar[str] = "darts"

    def stages(self, decisions: Sequence[Decision]) -> dict[str, Sequence[Decision]]:
        return {"all decisions": decisions}


@dataclass(frozen=True, kw_only=True)
class BetaDARTS(DARTS):
    """DARTS with a growing penalty on each choice's log-sum-exp (Ye et al. 2022)."""

    name: ClassVar[str] = "beta-darts"

    architecture_decay: float = 0.0
    beta_decay: float = 50.0  # the penalty's weight rises from 0 to this

    def penalty(self, logits: Sequence[Tensor], epochs: int) -> Callable[[], Tensor]:
        done = logits[0].new_full((), -1.0)  # on the device, so that a CUDA graph counts too

        def term() -> Tensor:
            # A gate is a choice between its logit and 0.
            sums = [
                x.logsumexp(1) if x.dim() == 2 else torch.nn.functional.softplus(x).flatten()
                for x in logits
            ]
            return torch.cat(sums).mean() * (done.add_(1) * (self.beta_decay / epochs))

        return term


@dataclass(frozen=True, kw_only=True)
class RandomLayouts(AttentionMethod):
    """Random layouts, each trained from scratch under the retraining settings."""

    name: ClassVar[str] = "random"

    samples: int = 10
    seconds: float = 0.0  # if set, it takes the place of `samples`

    def search(self, data: WindowedData, trainer: Trainer) -> Architecture:
        least, method = 1 if self.explore else self.layers, self.paced(trainer)

        def draw() -> Finalist:
            supernet = self.supernet(data, int(torch.randint(least, self.layers + 1, ())))
            for decision in supernet.decisions():
                torch.nn.init.normal_(decision.logits, std=3)
                supernet.settle(decision)
            return method.finalist(data, supernet.derive())

        return best_sampled(draw, trainer, self.samples, self.seconds)


@dataclass(frozen=True, kw_only=True)
class NamedLayout(AttentionMethod):
    """The layout that the subclass's name gives after `dhga-`."""

    default_preset: ClassVar[dict[str, Any]] = TRAINING_DEFAULTS

    self_relations: bool = True

    def search(self, data: WindowedData, trainer: Trainer) -> Architecture:
        metadata = self.space(data).metadata
        return named_layout(self.name.removeprefix("dhga-"), metadata, self.layers, data.window)

    def retraining_space(self, data: WindowedData) -> AttentionSpace:
        return replace(self.space(data), **self.own_prototypes(data))


NAMED_LAYOUTS: list[type[Method]] = [
    type(f"Named{name.upper()}", (NamedLayout,), {"name": f"dhga-{name}"})
    for name in ("gat", "hgt", "temporal", "mlp", "full")
]
