"""Dynamic heterogeneous graph attention search (DHGAS): one decision at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from gnas_fast.searches.adam import Adam, frozen
from gnas_fast.searches.finalists import Finalist
from gnas_fast.searches.footprint import Work
from gnas_fast.searches.trainer import Fit, Trainer
from gnas_fast.searches.windowed import TRAINING_DEFAULTS, WindowedMethod
from gnas_fast.spaces import AttentionLayout, AttentionSpace, Network, Outputs, Sparsity
from gnas_fast.spaces.attention import AttentionSupernet
from gnas_fast.spaces.attention_choices import Decision
from gnas_fast.spaces.attention_named import named_layout
from gnas_fast.tasks import Split, WindowedData

_SHORT_WINDOW = 2
_WORTH_A_LAYER = 0.05  # the relative gain on validation for which a deeper network is searched


@dataclass(frozen=True, kw_only=True)
class AttentionMethod(WindowedMethod):
    """The space of attention layouts, and its retraining."""

    default_preset: ClassVar[dict[str, Any]] = TRAINING_DEFAULTS | {
        "history": True,
        "explore": True,
        "epochs": 30,
        "least_share": 0.2,
        "architecture_rate": 0.3,
    }

    node_prototypes: int = 5
    relation_prototypes: int = 3
    patches: int = 2
    temporal: bool = True  # whether a time may attend to earlier slices
    self_relations: bool = False  # whether a node may attend to itself
    budget: int | None = None  # blocks per target time
    least_share: float = 0.0  # of the strongest gate, for a block to stay
    explore: bool = False  # whether validation also chooses depth, window, width and embeddings

    def space(self, data: WindowedData) -> AttentionSpace:
        return AttentionSpace(
            **self.sizes(data),
            node_prototypes=self.node_prototypes,
            relation_prototypes=self.relation_prototypes,
            self_relations=self.self_relations,
        )

    retraining_space = space

    def adopt(self, data: WindowedData, architecture: Any) -> AttentionLayout:
        return architecture.over(self.space(data).metadata)

    def works(self, data: WindowedData) -> list[Work]:
        works = super().works(data)
        if self.explore:  # the other finalists have one layer or all, and one is wider
            (own,), once = works, self.expected_epochs(1)
            shallow = own._replace(operations=(1,), epochs=own.epochs + 2 * once)
            works = [shallow, own._replace(channels=2 * self.channels, epochs=once)]
        return works

    def supernet(self, data: WindowedData, layers: int) -> AttentionSupernet:
        sparsity = Sparsity(self.budget, self.least_share)
        return self.space(data).supernet(layers, self.patches, sparsity, self.temporal)

    def unsearched(self, data: WindowedData, name: str, layers: int, window: int) -> Finalist:
        """The layout with every block of the space, and a prototype per type and relation."""
        blocks = "full" if self.temporal else "hgt"
        layout = named_layout(blocks, self.space(data).metadata, layers, window)
        return self.finalist(data, layout, name, **self.own_prototypes(data))

    def own_prototypes(self, data: WindowedData) -> dict[str, Any]:
        """The settings that leave room for a prototype per type and per relation."""
        node_types, relations = self.space(data).metadata
        return {"node_prototypes": len(node_types), "relation_prototypes": max(len(relations), 1)}

    def finalists(self, data: WindowedData, found: Any, trainer: Trainer) -> list[Finalist]:
        finalists = super().finalists(data, found, trainer)
        if self.explore:
            method = replace(self.paced(trainer), **finalists[0].changes)
            finalists.append(method.finalist(data, found, "wider", channels=2 * self.channels))
            if self.history and self.embeddings and len(data.features) < len(data.graph.num_nodes):
                finalists.append(method.finalist(data, found, "no embeddings", embeddings=False))
            if self._unconstrained:
                layers = len(found.layers)
                finalists.append(method.unsearched(data, "all blocks", layers, data.window))
                if data.window > _SHORT_WINDOW:
                    finalists.append(method.unsearched(data, "short window", layers, _SHORT_WINDOW))
        return finalists

    @property
    def _unconstrained(self) -> bool:
        return self.budget is None and self.temporal and self.relation_prototypes > 1


@dataclass(frozen=True, kw_only=True)
class DHGAS(AttentionMethod):
    """For each layer, a stage for its node prototypes, its relation prototypes and its blocks."""

    name: ClassVar[str] = "dhgas"

    epochs: int = 15  # for each decision
    rate: float = 0.01
    architecture_rate: float = 3e-3
    architecture_decay: float = 1e-3

    def works(self, data: WindowedData) -> list[Work]:
        layers = 1 if self.explore else min(self.layers, 2)
        search = Work((1,) * layers, self.channels, 3 * layers * self.epochs, supernet=True)
        return [search, *super().works(data)]

    def search(self, data: WindowedData, trainer: Trainer) -> AttentionLayout:
        """With `explore`, start at one layer, and add more while a trial shows a clear gain."""
        if self.budget and self.history:
            # A head that explains much by itself leaves the gates too little signal to rank by.
            return replace(self, history=False).search(data, trainer)
        if not self.explore:
            return self._search_at(self.layers, data, trainer)
        with trainer.clock.share(1 / (2 * self.layers - 1)):
            layout, merit = self._search_at(1, data, trainer), trainer.task.merit
        for layers in range(2, self.layers + 1):
            if trainer.out_of_time() or not trainer.history:
                break
            best = max(merit(stage["validation"]) for stage in trainer.history)
            trial = self.paced(trainer).unsearched(data, f"{layers} layers", layers, data.window)
            with trainer.clock.share(1 / 2):
                _, fit = trial.train(trainer)
            trainer.search_epochs += fit.epochs
            if fit.diverged:
                trainer.notes.append(f"the trial of {trial.name} diverged and was passed over")
                break
            trainer.history.append(_entry(f"trial of {trial.name}", fit))
            if merit(fit.score) <= best + _WORTH_A_LAYER * abs(best):
                break
            layout = self._search_at(layers, data, trainer)
        return layout

    def _search_at(self, layers: int, data: WindowedData, trainer: Trainer) -> AttentionLayout:
        """Stages share the time evenly. One that gets none leaves its decisions as they start."""
        supernet = self.supernet(data, layers).to(trainer.device)
        passes, stages = self.passes(self.epochs, trainer), self.stages(supernet.decisions())
        total = trainer.search_epochs + len(supernet.decisions()) * passes

        def count_epoch() -> None:
            trainer.search_epochs += 1
            trainer.progress("search", trainer.search_epochs, total)

        fits: list[Fit] = []
        for name, decisions in stages.items():
            if trainer.out_of_time():
                break
            for decision in decisions:
                decision.relax()
            length, logits = passes * len(decisions), [d.logits for d in decisions]
            with frozen(supernet), trainer.clock.share(1 / (len(stages) - len(fits))):
                epoch = self.stage_epoch(supernet, logits, trainer, length)
                fits.append(
                    fit := trainer.run_to_best(supernet, epoch, length, math.inf, count_epoch)
                )
            for decision in decisions:
                supernet.settle(decision)
            if fit.diverged:
                trainer.notes.append(f"stage '{name}' diverged in epoch {fit.epochs}")
            if not math.isnan(fit.score):
                trainer.history.append(_entry(name, fit))
        if fits and all(math.isnan(fit.score) for fit in fits):
            raise FloatingPointError("every stage diverged: scale the features or lower `rate`")
        return supernet.derive()

    def stages(self, decisions: Sequence[Decision]) -> dict[str, Sequence[Decision]]:
        """The decisions that are relaxed together, by the stage's name."""
        return {decision.name: [decision] for decision in decisions}

    def penalty(self, logits: Sequence[Tensor], epochs: int) -> Callable[[], Tensor] | None:
        """A term to add to the validation loss. It is called once an epoch."""
        return None

    def stage_epoch(
        self, supernet: Network, logits: Sequence[Tensor], trainer: Trainer, epochs: int
    ) -> Callable[[], Outputs]:
        """An epoch: a step on `logits`, one on the weights per window, then validation.

        Nothing changes between one epoch's validation and the next one's step on the logits, so
        at full batch a single pass gives both the outputs to score and that step's gradient.
        """
        weights = Adam(supernet.weights(), self.rate)
        choices = Adam(logits, self.architecture_rate, self.architecture_decay)
        penalty = self.penalty(logits, epochs)
        gradients = [torch.zeros_like(x) for x in choices.parameters]

        def find_gradients(batch: Split) -> Outputs:
            with choices.thawed():
                outputs = trainer.outputs(supernet, batch)
                loss = batch.loss(outputs)
                found = choices.gradients(loss if penalty is None else loss + penalty())
            for gradient, new in zip(gradients, found, strict=True):
                if new is not None:
                    gradient.copy_(new)
            return {name: rows.detach() for name, rows in outputs.items()}

        def epoch() -> Outputs:
            choices.step(gradients)
            trainer.train_weights(supernet, weights)
            outputs = find_gradients(batch := trainer.batch(trainer.task.validation))
            if batch is trainer.validation:
                return outputs
            with torch.no_grad():
                return trainer.outputs(supernet, trainer.validation)

        find_gradients(trainer.batch(trainer.task.validation))
        return epoch


def _entry(stage: str, fit: Fit) -> dict[str, Any]:
    return {"stage": stage, "validation": fit.score, "curve": list(fit.curve)}
