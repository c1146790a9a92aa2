"""Builds the kernels with CMake. Without a compiler, installs the rest and records why."""

import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent


def cmake(*arguments: object) -> None:
    subprocess.run(["cmake", *map(str, arguments)], check=True, capture_output=True, text=True)


def build(source: Path, scratch: Path, target: Path) -> str | None:
    """Build and install the CMake project. Returns the cause if that fails."""
    try:
        # --fresh, because pip puts ninja in a new place for each build.
        cmake("--fresh", "-S", source, "-B", scratch, "-G", "Ninja")
        cmake("--build", scratch)
        cmake("--install", scratch, "--prefix", target, "--strip")
    except (OSError, subprocess.CalledProcessError) as error:
        log = f"{getattr(error, 'stderr', error)}{getattr(error, 'stdout', '')}"
        print(f"warning: the kernels in {source} were not built\n{log}", file=sys.stderr)
        return " ".join(log[max(log.lower().find("error"), 0) :].split())[:300] or repr(error)
    return None


class BuildKernels(build_ext):
    def run(self) -> None:
        home = ROOT if self.inplace or self.editable_mode else Path(self.build_lib).resolve()
        target, scratch = home / "gnas_fast" / "lib", Path(self.build_temp).resolve()
        shutil.rmtree(target, ignore_errors=True)
        target.mkdir(parents=True)
        if cause := build(ROOT, scratch / "cpu", target):
            (target / "build-error.txt").write_text(
                f"{cause} (install a C++20 compiler, then reinstall gnas-fast)"
            )


class WithKernels(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class AnyPythonWheel(bdist_wheel):
    """The kernels have a C interface, so one wheel per platform serves every Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(distclass=WithKernels, cmdclass={"build_ext": BuildKernels, "bdist_wheel": AnyPythonWheel})
