"""Compiles the Triton kernels for a card that need not be there, and prints a report as JSON.

    python ahead_of_time.py CAPABILITY [WIDTH ...]

Real layers run with their launches turned into compilations, so Triton specialises the arguments
as it would on the card. This needs its own process, since the interpreter patches Triton.
Width 0 stands for the papers' widths, at which the cases of `VARIED` also run.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

os.environ.pop("TRITON_INTERPRET", None)

import torch
import triton
from steps import VARIED, first_steps
from triton.backends.compiler import GPUTarget

import gnas_fast as gf
from gnas_fast.ops import backends


def count_loads_in_flight(ptx):
    """The longest run of 16-byte loads without a branch or a floating-point operation between."""
    runs = re.split(r"\b(?:bra|(?:add|mul|fma)[.\w]*\.f32)", ptx)
    return max(len(re.findall(r"ld\.global[.\w:]*\.v4\.", run)) for run in runs)


def resources(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return {
        "name": compiled.name,
        "registers": registers,
        "spilled": stack,
        "shared": compiled.metadata.shared,
        "atomics": bool(re.search(r"\b(atom|red)\.global", compiled.asm["ptx"])),
        "loads_in_flight": count_loads_in_flight(compiled.asm["ptx"]),
    }


def pretend(capability):
    """Returns the list to which each launch appends its compiled kernel."""
    launches = []
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )

    def compile_only(kernel, grid):
        return lambda *args, **options: launches.append(kernel.warmup(*args, grid=grid, **options))

    triton.JITFunction.__getitem__ = compile_only
    backends.BACKENDS["triton"] = backends.BACKENDS["reference"]
    return launches


def main(capability, *widths):
    launches, report = pretend(capability), {"widths": {}, "varied": {}}

    def launched(steps):
        launches.clear()
        for step in steps:
            step()
        return list(launches)

    with gf.backend("triton"):
        known = set()
        for width in widths:
            kernels = set(launched(first_steps(width, "cpu")))
            report["widths"][width] = [resources(compiled) for compiled in kernels]
            known |= kernels
        for name, make in VARIED.items() if 0 in widths else ():
            kernels = launched([make("cpu")])
            new = [compiled.name for compiled in set(kernels) - known]
            report["varied"][name] = {"launches": len(kernels), "compiled": new}
    modules = [module for name, module in sys.modules.items() if name.startswith("gnas_fast.")]
    report["defined"] = sorted(
        {
            value.__name__
            for module in modules
            for value in vars(module).values()
            if isinstance(value, triton.JITFunction) and "@kernel" in value.raw_src[0]
        }
    )
    print(json.dumps(report))


if __name__ == "__main__":
    torch.manual_seed(0)
    main(*map(int, sys.argv[1:]))
