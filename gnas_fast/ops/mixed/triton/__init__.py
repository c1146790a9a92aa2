"""The mixed operation on Triton kernels."""

from gnas_fast.ops.gpu.passes import create_backend
from gnas_fast.ops.mixed.triton.passes import MixedPasses

forward, backward = create_backend(MixedPasses)
