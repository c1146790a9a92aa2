"""A generated shop with one planted pattern for a search to find."""

import torch
from torch import Tensor

from gnas_fast.graph import TemporalGraph
from gnas_fast.tasks import LinkData

_TOPICS = 6
_ITEMS_PER_TOPIC = 20
_EVENTS = 2  # per user, relation and slice
_WINDOW = 4


def generate(users: int = 400, slices: int = 10, lag: int = 2, seed: int = 0) -> LinkData:
    """Users buy from the topic that they viewed `lag` slices before the window's newest.

    A user views a new random topic in each slice and skips another. So the next purchases follow
    from `view` at that one lag, and from nothing else in the window.
    """
    generator = torch.Generator().manual_seed(seed)
    user = torch.arange(users).repeat(_EVENTS)

    def events(topic: Tensor) -> Tensor:
        offset = torch.randint(_ITEMS_PER_TOPIC, user.shape, generator=generator)
        return torch.stack([user, topic[user] * _ITEMS_PER_TOPIC + offset])

    delay = lag + 1
    interest, dislike = torch.randint(_TOPICS, (2, slices + delay, users), generator=generator)
    history = [
        {
            ("user", "view", "item"): events(interest[time + delay]),
            ("user", "skip", "item"): events(dislike[time]),
            ("user", "buy", "item"): events(interest[time]),
        }
        for time in range(slices)
    ]
    topics = torch.eye(_TOPICS).repeat_interleave(_ITEMS_PER_TOPIC, 0)
    return LinkData(
        TemporalGraph({"user": users, "item": len(topics)}, history),
        ("user", "buy", "item"),
        window=_WINDOW,
        features={"user": torch.ones(users, 1), "item": topics},
        name="demo",
    )
