"""`gf.search`: checks what is asked for, sets the run up, and saves its result."""

import math
import os
from collections.abc import Container, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from gnas_fast.course import Course, describe_failure
from gnas_fast.datasets.pyg import from_pyg, is_pyg
from gnas_fast.files import lock_directory
from gnas_fast.graph.checks import check_count
from gnas_fast.progress import progress_bars
from gnas_fast.randomness import GENERATOR_LOCK
from gnas_fast.runs import Result, folder, load
from gnas_fast.runs.identity import identity
from gnas_fast.searches import METHODS, Method, Progress, method_for
from gnas_fast.searches.checkpoint import Checkpoint, discard_checkpoint, read_identity
from gnas_fast.searches.clock import Clock, seconds_in
from gnas_fast.searches.cluster import on_ray
from gnas_fast.searches.contest import PROPAGATION_SETTINGS
from gnas_fast.searches.cost import estimate
from gnas_fast.spaces import KINDS, Architecture, Propagation
from gnas_fast.tasks import Data
from gnas_fast.torch_state import use_default_torch_state

if TYPE_CHECKING:
    from gnas_fast.tables import Tables

Folder = str | os.PathLike[str]

# These suit one graph on one machine: baselines share them, and no earlier run hands them on.
_OF_SIZE = ("batch_size", "neighbours", "memory", "longest_step")
_MIN_BUDGET_FRACTION = 0.1  # which the search keeps however long loading took


class TimeBudget(NamedTuple):
    """A budget of which the caller has spent a part on loading the data."""

    seconds: float
    spent_seconds: float = 0.0

    @property
    def remaining_seconds(self) -> float:
        return max(self.seconds - self.spent_seconds, _MIN_BUDGET_FRACTION * self.seconds)


@use_default_torch_state()
def search(
    data: Any,
    method: str | type[Method] | None = None,
    *,
    preset: str | None = None,
    runs: int = 3,
    seed: int = 0,
    device: str | torch.device = "cpu",
    architecture: Architecture | Result | Folder | None = None,
    time_budget: float | str | TimeBudget | None = None,
    refit: bool | None = None,
    out: Folder | None = None,
    overwrite: bool = False,
    resume: bool = False,
    ray: str | None = None,
    progress: bool | Progress = False,
    **settings: Any,
) -> Result:
    """Search for an architecture, and retrain it.

    Args:
        data: What `gf.read` gives, a PyG object, or a graph with its task, such as a `NodeData`.
        method: A name or a `Method`. By default "dss" on a static graph, else "dhgas".
        preset: "default" or "paper".
        runs: How many seeds to retrain on. 0 stops after the search.
        architecture: One that this method found before, to take the search's place. Or an earlier
            result or its folder, whose winner is then retrained under its own settings.
        time_budget: The time for the whole run: seconds, or text such as "5m".
        refit: Whether the model is trained once more on all the data. By default, for tables
            that have no split of their own.
        out: A folder for checkpoints and the result. It is checked before the search starts.
        overwrite: Whether a run that `out` already holds may be replaced.
        resume: Whether to carry on with the run that `out` holds.
        ray: The address of a Ray cluster, or "local", for the work that can run at once.
        progress: True for progress bars, or a function of (activity, done, total).
        settings: Any of the method's settings, in place of the preset's.
    """
    if not isinstance(time_budget, TimeBudget):
        time_budget = TimeBudget(seconds_in(time_budget))
    clock = Clock(time_budget.remaining_seconds)
    if isinstance(settings.get("budget"), str):
        raise ValueError(
            "the setting `budget` counts blocks; give a time as time_budget (--budget)"
        )
    data, tables = _taken(data)
    earlier = load(architecture) if isinstance(architecture, str | os.PathLike) else architecture
    if not isinstance(earlier, Result):
        # No search finds a propagation network, so one that is given is an earlier winner.
        is_winner = isinstance(earlier, Propagation)
        found = earlier
        changes = _select_settings(settings, PROPAGATION_SETTINGS) if is_winner else None
    else:
        _check_alike(earlier, method, data)
        method, preset = method or earlier.method, preset or earlier.preset
        changes = _changes(earlier, settings)
        kept = {k: v for k, v in earlier.settings.items() if k not in _OF_SIZE}
        found, settings = earlier.architecture, kept | settings
    preset, device = preset or "default", _usable(device)
    asked = method_for(data, method).configure(preset, settings, data.paper_settings)
    cost = estimate(data, asked, device)
    chosen, sizes = asked.sized(cost), _select_settings(settings, _OF_SIZE)
    baselines, unscored_baselines = [], {}
    for name in asked.rivals:
        baseline = method_for(data, name).configure(preset, sizes, data.paper_settings)
        try:
            baselines.append(baseline.sized(estimate(data, baseline, device)))
        except ValueError as error:  # it exceeds the memory limit, or takes no mini-batches
            unscored_baselines[name] = describe_failure(error)
    course = Course(
        method=chosen,
        preset=preset,
        settings=asdict(asked),
        rivals=baselines,
        unscored_baselines=unscored_baselines,
        runs=check_count("runs", runs),
        seed=check_count("seed", seed),
        refit=(tables is not None and not tables.has_user_split) if refit is None else refit,
        architecture=found and _adopted(found, chosen, data),
        changes=changes,
    )
    if resume and out is None:
        raise ValueError("resume needs out, the folder of the run to carry on with")

    with ExitStack() as stack:
        checksums, steps = {}, None
        if out is not None:
            out, steps = Path(out), Path(out, folder.CHECKPOINT)
            stack.enter_context(lock_directory(out))
            parts = vars(course) | {"method": chosen.name, "settings": asdict(chosen)}
            checksums = identity(data=(data, tables and tables.fitted), device=device.type, **parts)
            if resume and folder.is_finished(out, checksums, overwrite):
                saved = _load_and_complete(out, checksums)
                if not saved.cut_short or time_budget.seconds <= (saved.time_budget or math.inf):
                    return saved
                overwrite = True  # it stays in place until the longer run has finished
            folder.check_destination(out, overwrite, resume)
        # Searches in threads take turns, and the wait does not count against the budget.
        setup_seconds = clock.elapsed
        stack.enter_context(GENERATOR_LOCK)
        clock = Clock(clock.budget)
        clock.skip_to(setup_seconds)
        trainer = chosen.trainer(data, device)
        trainer.clock, trainer.checkpoint = clock, Checkpoint(clock, steps, checksums, resume)
        with ExitStack() as training_stack:
            if ray is not None:
                trainer.workers = training_stack.enter_context(on_ray(ray, chosen, data))
            if progress is True:
                progress = training_stack.enter_context(progress_bars(clock))
            trainer.progress = progress or trainer.progress
            result = course.run(trainer)
        result.tables, result.identity = tables, checksums
        result.time_budget = time_budget.seconds if math.isfinite(time_budget.seconds) else None
        result.batches = "; ".join([cost.batches, *trainer.samples])
        if out is not None:
            folder.write(out, *result.contents(), overwrite)
    return result


def _load_and_complete(out: Path, checksums: Mapping[str, str]) -> Result:
    """The run that `out` holds, after finishing its save if that was interrupted."""
    result = load(out)
    if folder.has_staged_files(out):
        folder.write(out, *result.contents(), overwrite=True)
    elif not result.cut_short and read_identity(out / folder.CHECKPOINT) in (checksums, {}):
        discard_checkpoint(out / folder.CHECKPOINT)
    return result


def _taken(data: Any) -> tuple[Data, "Tables | None"]:
    """The tensors, and the tables that they came from."""
    if isinstance(data := from_pyg(data) if is_pyg(data) else data, Data):
        return data, None
    from gnas_fast.tables import Tables

    if isinstance(data, Tables):
        return data.data, data
    raise TypeError(
        "data must be a graph with its task, a PyG object, or what gf.read or gf.datasets.load "
        f"gives, not {type(data).__name__}"
    )


def _check_alike(earlier: Result, method: Any, data: Data) -> None:
    takes = [x.takes for x in METHODS if x.name == earlier.method]
    if method is None and takes and not isinstance(data, tuple(takes)):
        raise ValueError(
            f"the earlier run's {earlier.method} cannot take this data: methods for static graphs "
            "need features, one node type, one relation and no time, and the others take the rest"
        )


def _changes(earlier: Result, settings: Mapping[str, Any]) -> dict[str, Any]:
    """What set the earlier winner apart from its method, overruled by the settings given now."""
    names = set(earlier.finalist_changes)
    if isinstance(earlier.architecture, Propagation):  # it does not train under the cell's
        names |= PROPAGATION_SETTINGS
    return earlier.finalist_changes | _select_settings(settings, names)


def _select_settings(settings: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name in names}


def _adopted(architecture: Architecture, method: Method, data: Data) -> Architecture:
    _, space = KINDS.get(architecture.kind, (None, object))
    if not isinstance(method.finalist(data, architecture).space, space):
        raise ValueError(
            f"{method.name} on {type(data).__name__} cannot retrain an architecture of the kind "
            f"{architecture.kind!r}"
        )
    return method.adopt(data, architecture)


def _usable(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be cpu or cuda, not {name!r}")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device is {name}, but PyTorch finds {torch.cuda.device_count()} GPUs")
    return torch.empty(0, device=device).device
