"""Seeding that leaves the caller's random state as it was."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# torch's default generators are shared by the process, so seeded blocks in threads take turns.
GENERATOR_LOCK = threading.RLock()


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    gpus = [device] if device is not None and device.type == "cuda" else []
    with GENERATOR_LOCK, torch.random.fork_rng(gpus, device_type="cuda"):
        # torch.manual_seed would also reseed the GPUs that are not forked.
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def isolate_cuda_generator(device: torch.device) -> Iterator[None]:
    """Give the device's default generator a new state object within the block.

    A CUDA graph keeps the state object that it was captured with. Graphs from different blocks can
    therefore be replayed in any order, or concurrently, without changing each other's samples.
    """
    if device.type != "cuda":
        yield
        return
    with torch.cuda.device(device):
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
    previous = generator.graphsafe_get_state()
    generator.graphsafe_set_state(generator.clone_state())
    try:
        yield
    finally:
        generator.graphsafe_set_state(previous)


def random_state(device: torch.device) -> torch.Tensor:
    """The bytes of the CPU's generator, followed by those of the device's."""
    own = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return torch.cat([torch.get_rng_state(), *own])


def set_random_state(state: torch.Tensor, device: torch.device) -> None:
    host, own = state.tensor_split([len(torch.get_rng_state())])
    torch.set_rng_state(host.clone())
    if device.type == "cuda":
        torch.cuda.set_rng_state(own.clone(), device)
