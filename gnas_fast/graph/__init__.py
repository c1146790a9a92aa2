"""Graphs, checked and indexed once."""

from gnas_fast.graph.static import Graph
from gnas_fast.graph.temporal import Metadata, Relation, TemporalGraph

__all__ = ["Graph", "Metadata", "Relation", "TemporalGraph"]
