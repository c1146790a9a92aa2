import os
from contextlib import suppress
from unittest.mock import patch

import torch

# Triton settles at import whether its own functions are interpreted, and PyG may import it. The
# variable itself is set only during the tests that interpret.
if not torch.cuda.is_available():
    with patch.dict(os.environ, TRITON_INTERPRET="1"), suppress(ImportError):
        import triton  # noqa: F401
