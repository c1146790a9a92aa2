"""The two fused operators, as functions."""

from gnas_fast.ops.attention.blocks import Blocks
from gnas_fast.ops.attention.function import AttentionWeights, dhga
from gnas_fast.ops.attention.plan import AttentionPlan
from gnas_fast.ops.backends import available_backends, backend, backend_for
from gnas_fast.ops.mixed.candidates import CANDIDATES, Candidates
from gnas_fast.ops.mixed.function import MixedWeights, mixed_op

__all__ = [
    "CANDIDATES",
    "AttentionPlan",
    "AttentionWeights",
    "Blocks",
    "Candidates",
    "MixedWeights",
    "available_backends",
    "backend",
    "backend_for",
    "dhga",
    "mixed_op",
]
