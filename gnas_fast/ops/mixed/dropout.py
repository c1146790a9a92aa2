"""The counter-based generator that every back end uses for dropout on edges."""

from torch import Tensor

STRIDE = 0x9E3779B1
DRAW_BITS = 24
_WORD = 2**32 - 1


def threshold(dropout: float) -> int:
    """An edge is kept if its draw reaches this."""
    return round(dropout * 2**DRAW_BITS)


def kept_scale(dropout: float) -> float:
    return 1 / (1 - dropout) if dropout < 1 else 0.0


def draws(key: Tensor, unit: int, edge_id: Tensor) -> Tensor:
    """A number below `2**DRAW_BITS` per edge. All arithmetic is modulo 2**32."""
    stream = _scramble((_scramble(key & _WORD) + unit) & _WORD)
    return _scramble((edge_id.long() * STRIDE + stream) & _WORD) >> (32 - DRAW_BITS)


def _scramble(word: Tensor) -> Tensor:
    """Wellons's lowbias32 hash."""
    word = (word ^ word >> 16) * 0x7FEB352D & _WORD
    word = (word ^ word >> 15) * 0x846CA68B & _WORD
    return word ^ word >> 16
