"""Thin modules around the fused operators: parameters and one call."""

from gnas_fast.nn.conv import FusedConv
from gnas_fast.nn.dhga import DHGAConv
from gnas_fast.nn.mixed import MixedEdges, MixedOp

__all__ = ["DHGAConv", "FusedConv", "MixedEdges", "MixedOp"]
