"""Scores from 0 to 1, and errors.

Each `compute_*` function returns a scalar tensor, and can be captured in a CUDA graph.
"""

import numpy as np
import torch
from torch import Tensor


def compute_accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    return _divide_exactly((logits.argmax(1) == labels).sum(), len(labels))


def compute_mae(prediction: Tensor, target: Tensor) -> Tensor:
    return (prediction.detach() - target).abs().mean()


def compute_auc(positive: Tensor, negative: Tensor) -> Tensor:
    """The chance that a positive outscores a negative; a tie counts half.

    This runs every epoch, where scikit-learn's version would cost as much as a training step.
    """
    positive, negative = positive.detach(), negative.detach()
    if positive.is_cpu:  # NumPy sorts several times faster, and searches sorted keys faster
        links, others = np.sort(positive.numpy()), np.sort(negative.numpy())
        ranks = torch.from_numpy(others.searchsorted(links) + others.searchsorted(links, "right"))
    else:
        keys, ordered = positive.contiguous(), negative.sort().values
        ranks = torch.searchsorted(ordered, keys) + torch.searchsorted(ordered, keys, right=True)
    return _divide_exactly(ranks.sum(), 2 * len(positive) * len(negative))


def compute_macro_f1(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean F1 of the classes that occur or are predicted."""
    predicted, class_count = logits.argmax(1), logits.shape[1]
    both = torch.cat([predicted, labels])
    # `bincount` synchronises. A label without a logit has an F1 of 0, so all those share one bin.
    zeros = both.new_zeros(class_count + 1)
    totals = zeros.index_add(0, both.clamp(max=class_count), torch.ones_like(both))
    true_positives = zeros.index_add(0, predicted, (predicted == labels).long())
    distinct_count = 1 + (both.sort().values.diff() != 0).sum()
    return (2 * true_positives.double() / totals.clamp(min=1)).sum() / distinct_count


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return float(compute_accuracy(logits, labels))


def mae(prediction: Tensor, target: Tensor) -> float:
    return float(compute_mae(prediction, target))


def auc(positive: Tensor, negative: Tensor) -> float:
    return float(compute_auc(positive, negative))


def macro_f1(logits: Tensor, labels: Tensor) -> float:
    return float(compute_macro_f1(logits, labels))


def _divide_exactly(count: Tensor, total: int) -> Tensor:
    """CUDA divides by a Python scalar through its reciprocal, which rounds twice."""
    return count / count.new_full((), total, dtype=torch.float64)
