"""What a search returns."""

import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from gnas_fast.datasets.pyg import for_prediction, is_pyg
from gnas_fast.files import lock_directory
from gnas_fast.plain import plain
from gnas_fast.randomness import seeded
from gnas_fast.report import page
from gnas_fast.report.comparison import compute_leads
from gnas_fast.runs import folder
from gnas_fast.runs.summary import summary
from gnas_fast.spaces import KINDS, Architecture, Network
from gnas_fast.tasks import Data, RankingData
from gnas_fast.torch_state import use_default_torch_state


@dataclass(kw_only=True, repr=False, eq=False)
class Result:
    """An architecture with its scores. The fields from `data` on are those of `result.json`."""

    architecture: Architecture  # of `model`
    searched: Architecture  # what the search found; another finalist may have beaten it
    model: Network | None = None  # the retraining run that was best on validation
    tables: Any = None  # what `gf.read` gave, if the data came from there
    data: str
    task: str | None = None  # the data's `kind`
    method: str
    preset: str
    seed: int
    backend: str
    device: str
    batches: str = ""  # full batch or mini-batches, and why
    seconds: float = 0.0  # the whole run
    time_budget: float | None = None  # in seconds, loading included
    cut_short: bool = False  # whether the budget stopped or skipped any step
    search_seconds: float
    search_epochs: int
    choice_seconds: float = 0.0  # tuning, and judging finalists
    retrain_seconds: float = 0.0
    metric: str
    lower_is_better: bool = False
    validation: list[float] = field(default_factory=list)  # a score per retraining run
    test: list[float] = field(default_factory=list)
    test_example_count: int | None = None  # None if the test split has no length
    baselines: dict[str, float] = field(default_factory=dict)  # mean test scores
    unscored_baselines: dict[str, str] = field(default_factory=dict)  # name -> cause
    details: dict[str, dict[str, float]] = field(default_factory=dict)  # model, then baselines
    refitted: bool = False  # whether `model` was trained again on all the data, after its scoring
    finalist: str | None = None  # the one that was retrained
    finalist_changes: dict[str, Any] = field(default_factory=dict)  # to its settings
    searched_was_compared: bool = True  # whether `searched` was among the `finalists` judged
    finalists: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    settings: dict[str, Any]  # all of the method's, with the values that `model` was trained under
    history: list[dict[str, Any]]
    curves: list[list[float]] = field(default_factory=list)  # each run's validation, by epoch
    about: str = ""  # the data's sizes
    pyg_options: dict[str, Any] = field(default_factory=dict)  # how a PyG object was read
    identity: dict[str, str] = field(default_factory=dict)  # checksums of what was asked for

    @use_default_torch_state()
    def predict(self, data: Any = None, ids: Any = None, **asked: Any) -> Any:
        """After a search on tables, a DataFrame: see `Tables.predict` for `data` and `asked`.

        Otherwise the tensor that `data.predict` gives for `ids`, on the model's device. For ranked
        links, `top=k` gives (sources, targets, scores) for the sources `ids`.
        """
        if self._on_tables(data):
            if ids is not None:
                raise ValueError("for tables, say what the ids are: pairs=... or nodes=...")
            return self.tables.predict(self._network, self._device, data, **asked)
        data = self._tensors(data)
        with torch.no_grad():
            if isinstance(data, RankingData) and asked.keys() == {"top"}:
                return data.top(self._network, asked["top"], self._device, ids)
            if asked:
                raise ValueError(f"predictions on {type(data).__name__} take no {min(asked)}")
            return data.predict(self._network, ids, self._device)

    @use_default_torch_state()
    def embed(self, data: Any = None, **form: Any) -> Any:
        """Every node's row before the model's last step: a DataFrame, or a tensor for each type."""
        if self._on_tables(data):
            return self.tables.embed(self._network, self._device, data, **form)
        with torch.no_grad():
            return self._tensors(data).embed(self._network, self._device, **form)

    @use_default_torch_state()
    def module(self) -> nn.Module:
        """A copy of the model as a plain module, for a training loop of your own."""
        return plain(self._network, self.architecture)

    @property
    def _network(self) -> Network:
        if self.model is None:
            raise ValueError(
                "this result has no model: no retraining run was asked for or finished"
            )
        return self.model.eval()

    @property
    def _device(self) -> torch.device:
        """Where the data goes. A graph that needed mini-batches stays on the host."""
        on_host = self.batches.startswith("mini")
        return torch.device("cpu") if on_host else next(self._network.parameters()).device

    def _on_tables(self, data: Any) -> bool:
        return self.tables is not None and not isinstance(data, Data)

    def _tensors(self, data: Any) -> Data:
        if data is None:
            raise ValueError("this run holds no data, so give the graph to predict on")
        data = for_prediction(data, self.pyg_options) if is_pyg(data) else data
        if not isinstance(data, Data) or self.task not in (None, data.kind):
            raise TypeError(
                f"this model predicts {self.task}, so it cannot take {type(data).__name__}"
            )
        return data

    def beaten_by(self) -> list[str]:
        """The baselines whose test score is better than the mean of `test`."""
        return [name for name, lead in compute_leads(self).items() if lead < 0]

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        with lock_directory(path := Path(path)):
            folder.check_destination(path, overwrite)
            folder.write(path, *self.contents(), overwrite)

    @use_default_torch_state()
    def contents(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """The record, and the other files of a saved run."""
        record = {name: getattr(self, name) for name in _RECORDED}
        architecture = _described(self.architecture)
        if self.searched != self.architecture:
            architecture["searched"] = _described(self.searched)
        files = {folder.ARCHITECTURE: folder.encode(architecture)}
        if self.model is not None:
            record["model"] = asdict(self.model.space)
            weights = {name: x.cpu().contiguous() for name, x in self.model.state_dict().items()}
            files[folder.WEIGHTS] = safetensors.torch.save(weights)
        if self.tables is not None:
            files |= self.tables.files()
        return record, files | {folder.REPORT: page(self).encode()}

    def __str__(self) -> str:
        return "\n".join(summary(self))

    __repr__ = __str__


_APART = ("architecture", "searched", "model", "tables")
_RECORDED = [entry.name for entry in fields(Result) if entry.name not in _APART]


@use_default_torch_state()
def load(path: str | os.PathLike[str]) -> Result:
    """A saved run, on the CPU. Nothing is unpickled."""
    path = Path(path)
    record, files = folder.read(path)
    try:
        described = folder.decode(path / folder.ARCHITECTURE, files[folder.ARCHITECTURE])
        result = Result(
            architecture=_architecture(described),
            searched=_architecture(described.get("searched", described)),
            **{name: record[name] for name in _RECORDED if name in record},
        )
        if folder.WEIGHTS in files:
            _, space_type = KINDS[described["kind"]]
            with seeded(0):  # building draws initial weights
                model = space_type(**record["model"]).network(result.architecture)
            model.load_state_dict(safetensors.torch.load(files[folder.WEIGHTS]))
            result.model = model.eval()
        if any(name.startswith(folder.TABLES) for name in files):
            from gnas_fast.tables import Tables

            result.tables = Tables.from_files(files)
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError) as error:
        # The other files have matched their hashes, so only the record can be at fault.
        raise ValueError(f"{path / folder.RESULT} is damaged: {error!r}") from error
    except ValueError as error:
        raise ValueError(f"the run in {path} cannot be loaded: {error}") from error
    return result


def _described(architecture: Architecture) -> dict[str, Any]:
    return {"kind": architecture.kind, **architecture.to_json()}


def _architecture(described: dict[str, Any]) -> Architecture:
    if described["kind"] not in KINDS:
        raise ValueError(f"the run's kind, {described['kind']!r}, is not in gnas_fast.spaces.KINDS")
    return KINDS[described["kind"]][0].from_json(described)
