"""What the compilers can tell without a GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from steps import VARIED

HERE = Path(__file__).parent
# A width takes half a minute to compile, so each compute capability gets one. 0 is the papers'.
WIDTHS = {90: 0, 80: 64, 100: 32, 120: 256}
SHARED_MEMORY = 99 * 1024  # the least that a supported GPU gives a block
EDGE_KERNELS = [
    "aggregate_segments",
    "backpropagate_edges",
    "attend_segments",
    "backpropagate_attention",
]


def compile_kernels(capability):
    pytest.importorskip("triton")
    command = [sys.executable, HERE / "ahead_of_time.py", str(capability), str(WIDTHS[capability])]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize("capability", WIDTHS)
def test_the_compiled_kernels(capability):
    report = compile_kernels(capability)
    (kernels,) = report["widths"].values()
    assert sorted(kernel["name"] for kernel in kernels) == report["defined"]
    for kernel in kernels:
        assert kernel["shared"] <= SHARED_MEMORY, kernel
        assert not kernel["atomics"], kernel
        assert kernel["name"] not in EDGE_KERNELS or kernel["loads_in_flight"] >= 2, kernel
    if not WIDTHS[capability]:
        assert [kernel for kernel in kernels if kernel["spilled"]] == []
        # New subsets, masks and graphs compile nothing and add no launches.
        assert report["varied"] == {case: {"launches": 8, "compiled": []} for case in VARIED}
