"""The package without a usable PyTorch Geometric."""

import subprocess
import sys
import tomllib
from pathlib import Path

from gnas_fast.extras import PYG_INSTALL_COMMAND

ROOT = Path(__file__).parents[1]
PROGRAM = """
import sys
sys.path[:0] = sys.argv[1:]
import pytest, torch, gnas_fast as gf
from baseline_examples import make_example
from typer.testing import CliRunner
from gnas_fast.cli import app
from gnas_fast.extras import PYG_INSTALL_COMMAND

for kind, methods in [("static", "gcn gat arma appnp"), ("typed", "gcn gat rgcn hgt htgnn")]:
    for method in methods.split():
        assert gf.search(make_example(kind)[0], method, runs=1, retrain_epochs=1).test

for feature in (gf.from_pyg, gf.nn.FusedConv.from_pyg):
    with pytest.raises(ImportError, match="has no attribute 'script'") as caught:
        feature(object())
    assert PYG_INSTALL_COMMAND in str(caught.value)

arguments = ["bench", "--only", "conv-gcn-small", "--seconds", "0"]
output = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
assert "PyTorch on CSR" in output and "GCNConv" not in output and PYG_INSTALL_COMMAND in output
"""


def test_only_pyg_features_need_pyg(tmp_path):
    (tmp_path / "torch_geometric.py").write_text(
        "raise AttributeError(\"module 'torch.jit' has no attribute 'script'\")"
    )
    command = [sys.executable, "-c", PROGRAM, tmp_path, ROOT / "tests" / "search"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr


def test_the_install_command_matches_the_pyg_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = " ".join(f'"{x}"' for x in project["optional-dependencies"]["pyg"])
    assert f"pip install {requirements}" == PYG_INSTALL_COMMAND
