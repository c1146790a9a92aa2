"""What to predict: users' data, its splits, losses and metrics."""

from gnas_fast.tasks.base import Data, Split, Task
from gnas_fast.tasks.edge_classes import EdgeClasses
from gnas_fast.tasks.edge_values import EdgeValues
from gnas_fast.tasks.edges import EdgeData
from gnas_fast.tasks.forecast import ForecastData
from gnas_fast.tasks.links import LinkData
from gnas_fast.tasks.nodes import NodeData, NodeValues
from gnas_fast.tasks.ranking import RankingData
from gnas_fast.tasks.static import StaticData
from gnas_fast.tasks.temporal_nodes import TemporalNodeData, TemporalNodeValues
from gnas_fast.tasks.typed_edges import TypedEdgeData
from gnas_fast.tasks.windows import WindowedData

__all__ = [
    "Data",
    "EdgeClasses",
    "EdgeData",
    "EdgeValues",
    "ForecastData",
    "LinkData",
    "NodeData",
    "NodeValues",
    "RankingData",
    "Split",
    "StaticData",
    "Task",
    "TemporalNodeData",
    "TemporalNodeValues",
    "TypedEdgeData",
    "WindowedData",
]
