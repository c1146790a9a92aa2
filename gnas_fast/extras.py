"""The optional dependency on PyTorch Geometric (PyG)."""

from functools import cache

PYG_INSTALL_COMMAND = 'pip install "torch-geometric>=2.8.1" "torch<2.16"'


@cache
def get_pyg_error() -> str | None:
    """Why PyG is unusable in this environment, or None if it works."""
    try:
        from torch_geometric.nn import SimpleConv

        SimpleConv()  # on Python 3.15, PyG 2.8 may import and then fail to build any layer
    except Exception as error:  # an incompatible torch raises more than ImportError
        return f"{type(error).__name__}: {error}"
    return None


def require_pyg(feature: str) -> None:
    if (cause := get_pyg_error()) is not None:
        raise ImportError(
            f"{feature} needs PyTorch Geometric, which is missing or unusable here ({cause}). "
            f"In a Python 3.14 environment, run: {PYG_INSTALL_COMMAND}"
        )
