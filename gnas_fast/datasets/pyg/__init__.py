"""PyTorch Geometric's objects as data to search on."""

from gnas_fast.datasets.pyg.convert import from_pyg
from gnas_fast.datasets.pyg.newer import for_prediction
from gnas_fast.datasets.pyg.stores import is_pyg

__all__ = ["for_prediction", "from_pyg", "is_pyg"]
