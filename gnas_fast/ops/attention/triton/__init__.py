"""The attention on Triton kernels."""

from gnas_fast.ops.attention.triton.passes import AttentionPasses
from gnas_fast.ops.gpu.passes import create_backend

forward, backward = create_backend(AttentionPasses)
