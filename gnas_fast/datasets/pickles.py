"""Reading pickles of plain arrays, without running what a pickle may ask for."""

import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np


class _Matrix:
    """Takes the fields of a pickled `scipy.sparse.csr_matrix`, so that scipy can check them."""

    data: Any
    indices: Any
    indptr: Any
    _shape: Any

    def dense(self) -> Any:
        from scipy.sparse import csr_array

        matrix = csr_array((self.data, self.indices, self.indptr), self._shape)
        matrix.check_format(full_check=True)
        return matrix.toarray()


class _Array:
    """Takes the fields of a pickled `numpy.ndarray`, whose own would admit arrays of pointers."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        _, shape, dtype, fortran, content = state
        content = content.encode("latin1") if isinstance(content, str) else content
        flat = np.frombuffer(content, dtype.dtype)
        self.values = flat.reshape(shape, order="F" if fortran else "C").copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.values.astype(dtype or self.values.dtype)


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biuf":
            raise pickle.UnpicklingError(f"it holds an array of {self.dtype}")

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


_ADMITTED = {
    ("__builtin__", "list"): list,
    ("collections", "defaultdict"): defaultdict,
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("scipy.sparse.csr", "csr_matrix"): _Matrix,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ADMITTED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return _ADMITTED[module, name]


def unpickle(path: Path) -> Any:
    """A dense array of numbers, or a dictionary of lists, as Python 2 pickled them."""
    with path.open("rb") as file:
        try:
            found = _Unpickler(file, encoding="latin1").load()
            if isinstance(found, _Matrix):
                return found.dense()
            return found.values if isinstance(found, _Array) else dict(found)
        except (pickle.UnpicklingError, EOFError, ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is no pickle of plain arrays: {error}") from None
