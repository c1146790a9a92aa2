"""Whether the GPU back end can run here. Triton is imported only on use."""

from functools import cache

import torch

OLDEST_TRITON = (3, 6)
OLDEST_CARD = (8, 0)  # compute capability


def interpreting() -> bool:
    import triton

    return triton.knobs.runtime.interpret


def takes(device: torch.device) -> bool:
    return device.type == "cuda" or (device.type == "cpu" and interpreting())


def why_no_triton() -> str | None:
    try:
        import triton
    except ImportError:
        return "Triton is not installed"
    if tuple(map(int, triton.__version__.split(".")[:2])) < OLDEST_TRITON:
        return f"Triton {triton.__version__} is older than {_dotted(OLDEST_TRITON)}"
    if not interpreting() and not (torch.version.cuda and torch.cuda.is_available()):
        return "torch sees no NVIDIA GPU"
    return None


@cache
def why_not_on(device: torch.device) -> str | None:
    """Why this card cannot run the kernels, or None if it can."""
    if device.type != "cuda":
        return None
    capability = torch.cuda.get_device_capability(device)
    if capability < OLDEST_CARD:
        return (
            f"{device} has compute capability {_dotted(capability)}, "
            f"and the kernels need {_dotted(OLDEST_CARD)}"
        )
    import triton

    try:
        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # Triton builds a C module here, which fails in many ways
        return f"Triton does not start: {error}"
    return None


def _dotted(version: tuple[int, int]) -> str:
    return ".".join(map(str, version))
