"""The default recipe for static graphs: the searched cell against propagation networks."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

from gnas_fast.searches.batches import EPOCH_STEPS
from gnas_fast.searches.finalists import Finalist, best_of, judge
from gnas_fast.searches.static import StaticMethod
from gnas_fast.searches.trainer import Trainer
from gnas_fast.spaces import Architecture, Propagation, PropagationSpace
from gnas_fast.tasks import StaticData

_LIGHT = {"retrain_dropout": 0.2, "retrain_decay": 1e-4, "retrain_rate": 0.01}
_ALTERNATIVES: dict[str, tuple[Any, ...]] = {
    "retrain_normalise": (False, True),
    "retrain_dropout": (0.2, 0.5, 0.7),
    "retrain_decay": (1e-4, 1e-3, 2e-3),
}
_CONSISTENCY = (0.0, 1.0, 1.5)
_CONSISTENT_CELL_CHANNELS = 32  # each step then computes every node, which costs much more
_MOST_CONSISTENT_NODES = 50_000  # in mini-batches, more would be met too seldom to have a past
_CHEAP_SHARE = 0.4  # of the time of a contest on a large graph; the cell gets the rest
_SHORTLIST = 3
_PLAY_OFF_RUNS = 3


@dataclass(frozen=True, kw_only=True)
class _Propagating(StaticMethod):
    """How propagation networks are trained. The defaults suit few labels and many features."""

    name: ClassVar[str] = "propagation"

    retrain_dropout: float = 0.7
    retrain_node_dropout: float = 0.0
    retrain_normalise: bool = True
    retrain_rate: float = 0.02
    retrain_decay: float = 1e-3

    def retraining_space(self, data: StaticData) -> PropagationSpace:
        return PropagationSpace(**self.sizes(data), node_dropout=self.retrain_node_dropout)


# Those that a propagation network does not take from the cell's method.
PROPAGATION_SETTINGS = {x.name for x in fields(_Propagating) if x.name.startswith("retrain_")}
PROPAGATION_SETTINGS -= {"retrain_epochs", "retrain_patience"}


def propagating(method: StaticMethod) -> StaticMethod:
    """How a propagation network trains beside that method's cell."""
    return _Propagating(
        retrain_epochs=method.retrain_epochs,
        retrain_patience=2 * method.retrain_patience,
        retrain_node_dropout=getattr(method, "retrain_node_dropout", 0.0),
        batch_size=method.batch_size,
        neighbours=method.neighbours,
    )


class _Entry(NamedTuple):
    name: str
    method: StaticMethod
    architecture: Architecture
    changes: dict[str, Any]

    def finalist(self, data: StaticData) -> Finalist:
        return self.method.finalist(data, self.architecture, self.name, **self.changes)


def hold_contest(
    method: StaticMethod, data: StaticData, cell: Finalist, trainer: Trainer
) -> Finalist:
    """Train each entry once, then variations of the best, then the best few on fresh seeds."""
    judged: list[tuple[float, _Entry]] = []

    def run(activity: str, entries: list[_Entry]) -> list[_Entry]:
        """All entries so far, best first. The earlier one wins a tie."""
        merits = judge([entry.finalist(data) for entry in entries], trainer, activity=activity)
        judged.extend(zip(merits, entries, strict=True))
        return [entry for _, entry in sorted(judged, key=lambda pair: -pair[0])]

    openers = list(_openers(method, data, cell))
    if isinstance(method.batch_size, int) and trainer.epoch_steps == EPOCH_STEPS:
        # So many labels need little regularisation, seeds agree, and each training is dear.
        *cheap, light_cell = openers[1::2]
        with trainer.clock.share(_CHEAP_SHARE):
            run("models", cheap)
        changes = light_cell.changes | dict(cell.changes)
        return run("searched cell", [light_cell._replace(changes=changes)])[0].finalist(data)
    leader, *_ = run("models", openers)
    ranked = run("variations", list(_variations(leader, data)))
    return best_of([entry.finalist(data) for entry in ranked[:_SHORTLIST]], trainer, _PLAY_OFF_RUNS)


def _openers(method: StaticMethod, data: StaticData, cell: Finalist) -> Iterator[_Entry]:
    """Each model with strong and with light regularisation. For a budget, cheap ones go first."""
    consistent = {"retrain_consistency": 1.0} if _tries_consistency(method, data) else {}
    for name, architecture in {
        "2 propagation steps": Propagation(2),
        "no propagation": Propagation(0),
        "6 propagation steps": Propagation(6),
        "2 separate steps": Propagation(2, separate=True),
    }.items():
        silenced = {"retrain_node_dropout": 0.5} if consistent and architecture.steps else {}
        for changes in (consistent | silenced, _LIGHT | {"retrain_normalise": False}):
            yield _Entry(name, propagating(method), architecture, changes)
    narrow = {"retrain_channels": min(method.retrain_channels, _CONSISTENT_CELL_CHANNELS)}
    for changes in ({**(narrow if consistent else {}), **cell.changes, **consistent}, _LIGHT):
        yield _Entry("searched cell", method, cell.architecture, changes)


def _variations(leader: _Entry, data: StaticData) -> Iterator[_Entry]:
    """The leader with one setting changed."""
    alternatives = _ALTERNATIVES | (
        {"retrain_consistency": _CONSISTENCY} if _tries_consistency(leader.method, data) else {}
    )
    for setting, values in alternatives.items():
        for value in values:
            if value != leader.changes.get(setting, getattr(leader.method, setting)):
                yield leader._replace(changes=leader.changes | {setting: value})


def _tries_consistency(method: StaticMethod, data: StaticData) -> bool:
    too_many = isinstance(method.batch_size, int) and len(data.x) > _MOST_CONSISTENT_NODES
    return data.few_labels and not too_many
