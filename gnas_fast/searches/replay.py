"""Replaying an epoch as a CUDA graph, so that its many small kernels cost one launch."""

import gc
import weakref
from collections import defaultdict
from collections.abc import Callable

import torch

_MAX_CACHED_FRACTION = 0.1  # of the device's memory; beyond it, a capture empties the cache first

# PyTorch caches memory and a cuBLAS workspace per stream. So streams are reused, but never by two
# live graphs, which would share that workspace.
_idle_streams: defaultdict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


class Replay[T]:
    """Calls `step` eagerly once, then captures it, and replays it from then on.

    `step` must update its state in place, keep its shapes and never wait on the host. What a call
    returns holds until the next call. The eager call, in which plans are indexed and kernels
    compiled, is a real step, and capturing runs nothing: n calls take exactly n steps.
    """

    _result: T

    def __init__(self, step: Callable[[], T], device: torch.device) -> None:
        self._step, self._device = step, device
        idle = _idle_streams[device]
        self._stream = idle.pop() if idle else torch.cuda.Stream(device)
        weakref.finalize(self, idle.append, self._stream)
        self._is_warm = False
        self._graph: torch.cuda.CUDAGraph | None = None

    @property
    def is_captured(self) -> bool:
        return self._graph is not None

    def __call__(self) -> T:
        """One step, ordered on the current stream."""
        self.launch_steps(1)
        self.join_stream()
        return self._result

    def launch_steps(self, count: int) -> None:
        """Enqueue `count` steps on this graph's stream. Call `join_stream` before using results."""
        # Waiting in both directions also makes it safe for either stream to reuse freed memory.
        self._stream.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            for _ in range(count):
                if self._is_warm:
                    self._graph = self._graph or self._capture_graph()
                    self._graph.replay()
                else:
                    self._result, self._is_warm = self._step(), True

    def join_stream(self) -> None:
        """Make the current stream wait for the launched steps. The host does not wait."""
        torch.cuda.current_stream(self._device).wait_stream(self._stream)

    def _capture_graph(self) -> torch.cuda.CUDAGraph:
        """`torch.cuda.graph` would synchronise the device and empty the cache on every capture."""
        if get_reserved_fraction(self._device) > _MAX_CACHED_FRACTION:
            torch.cuda.empty_cache()  # a graph's private pool cannot use cached blocks
        graph, gc_was_enabled = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # destroying another graph would invalidate the capture
        try:
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._result = self._step()
            finally:
                graph.capture_end()
        finally:
            if gc_was_enabled:
                gc.enable()
        return graph


def get_reserved_fraction(device: torch.device) -> float:
    """The fraction of the device's memory that this process's allocator holds."""
    total = torch.cuda.get_device_properties(device).total_memory
    return torch.cuda.memory_reserved(device) / total
