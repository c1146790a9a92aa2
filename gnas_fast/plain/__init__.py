"""A found network as an ordinary module, for a user's own training loop."""

from torch import nn

from gnas_fast.plain.static import StaticModule
from gnas_fast.plain.temporal import TemporalModule
from gnas_fast.spaces import Architecture, Network
from gnas_fast.spaces.window import WindowNetwork

__all__ = ["StaticModule", "TemporalModule", "plain"]


def plain(network: Network, architecture: Architecture) -> nn.Module:
    """A copy of `network`, which has that architecture, with its weights and in its mode."""
    kind = TemporalModule if isinstance(network, WindowNetwork) else StaticModule
    return kind(network, architecture)
