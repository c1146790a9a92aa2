"""Running the Triton kernels on CPU tensors. This checks values and indexing, but not races."""

import numpy as np
import pytest

from gnas_fast.graph import segments


def interpret_triton(request, monkeypatch):
    parameters = request.node.callspec.params
    for mark in request.node.iter_markers("slow_to_interpret"):
        if not mark.kwargs or any(parameters[k] not in kept for k, kept in mark.kwargs.items()):
            pytest.skip("too slow for Triton's interpreter; runs on a GPU")
    monkeypatch.setenv("TRITON_INTERPRET", "1")  # before the kernels are imported
    from gnas_fast.ops.attention.triton import passes as attention_passes
    from gnas_fast.ops.gpu import launch, tiling
    from gnas_fast.ops.mixed.triton import launchers

    for bound in (launchers.Launchers, attention_passes.Launchers):
        bound.cache_clear()
    if not request.node.get_closest_marker("real_tiles"):
        # Each program and each step of a loop is costly here. Short segments also split more rows.
        monkeypatch.setattr(segments, "MIN_SEGMENT_LENGTH", 3)
        rows = 2**12 if request.node.get_closest_marker("many_rows") else 2**7
        monkeypatch.setattr(tiling, "EDGE_TILE_THREADS", 16 * rows)
        monkeypatch.setattr(tiling, "EDGE_UNROLL", 2)
        monkeypatch.setattr(tiling, "VECTOR_TILE_SIZE", 16 * rows)
        monkeypatch.setattr(tiling, "MATRIX_TILE_ROWS", rows)
        monkeypatch.setattr(tiling, "MATRIX_TILE_SIZE", 2**17)
        monkeypatch.setitem(tiling.SUM_TILE, "SUM_COLUMNS", 2**12)
    # Masked lanes divide by zero and overflow, which numpy would report.
    quiet_call = np.errstate(all="ignore")(launch.Launcher.__call__)
    monkeypatch.setattr(launch.Launcher, "__call__", quiet_call)
    _spare_repeated_work(monkeypatch)


def _spare_repeated_work(monkeypatch):
    """The interpreter patches all of `tl` on each call of a device function, where once per module
    is enough, and prepares overflow checks that it never makes."""
    from triton.runtime import interpreter

    first_call, seen = interpreter.InterpretedFunction.__call__, set()

    def call(function, *arguments, **options):
        if function.fn.__module__ in seen:
            return function.rewrite()(*arguments, **options)
        seen.add(function.fn.__module__)
        return first_call(function, *arguments, **options)

    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", call)
    unchecked = interpreter.InterpreterOptions(sanitize_overflow=False)
    monkeypatch.setattr(interpreter.interpreter_builder, "options", unchecked)
