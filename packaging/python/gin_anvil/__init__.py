"""GPU-initiated networking (GIN) for stock NCCL and RCCL. Call enable() before NCCL starts."""

from __future__ import annotations

import os
import shlex
import subprocess
import warnings
from pathlib import Path
from typing import Literal

from . import _nccl

__all__ = [
    "Error",
    "bitcode_path",
    "command_path",
    "compile_flags",
    "enable",
    "include_dir",
    "link_flags",
    "nvcc_flags",
    "plugin_path",
]

_PREFIX = Path(__file__).resolve().parent


class Error(RuntimeError):
    """NCCL would not load gin-anvil. The message says why, and what to do."""


def plugin_path() -> Path:
    """The library, as NCCL_GIN_PLUGIN names it."""
    return _PREFIX / "lib" / "libgin-anvil.so.0"


def command_path() -> Path:
    """The gin-anvil command."""
    return _PREFIX / "bin" / "gin-anvil"


def include_dir() -> Path:
    """The folder that holds anvil/anvil.h."""
    return _PREFIX / "include" / "gin-anvil"


def bitcode_path(target: Literal["amdgcn", "nvptx"]) -> Path:
    """The device library, for clang to link into kernels."""
    if target not in ("amdgcn", "nvptx"):
        raise ValueError(f"there is bitcode for 'amdgcn' and 'nvptx', not for {target!r}")
    return _PREFIX / "lib" / f"gin-anvil-{target}.bc"


def compile_flags() -> list[str]:
    """For a program that includes gin-anvil's own headers."""
    return [f"-I{include_dir()}"]


def link_flags() -> list[str]:
    """For a program that calls the host API, or the device API on the CPU platform."""
    plugin = plugin_path()
    return [f"-L{plugin.parent}", f"-l:{plugin.name}", "-lgin-anvil-cpu", "-pthread", f"-Wl,-rpath,{plugin.parent}"]


def nvcc_flags() -> list[str]:
    """For rebuilding an ncclGin program with the drop-in header."""
    return [*compile_flags(), "-include", "anvil/nccl_gin.h"]


def enable(*, jit: bool = False) -> None:
    """Make the NCCL of this process, and of its children, load gin-anvil.

    This sets the variables that `gin-anvil run` does. With `jit`, kernels that the process compiles from now on, as
    DeepEP's are, get the drop-in header. It raises Error if NCCL is too old, has started without gin-anvil, or is
    told to load another GIN plugin. Whatever else the command says becomes a RuntimeWarning.
    """
    problem = _nccl.why_too_old()
    if problem:
        raise Error(problem)
    if _nccl.has_started() and not _nccl.mapped_files("libgin-anvil.so"):
        raise Error(
            "NCCL has already started in this process, and looks for plugins only once. Call gin_anvil.enable() "
            "before torch.distributed.init_process_group() or whatever makes the first communicator, or start the "
            "program with `gin-anvil run`."
        )
    os.environ.update(_variables(["--jit"] if jit else []))


def _variables(options: list[str]) -> dict[str, str]:
    command = [str(command_path()), "run", "--dry-run", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    message = done.stderr.strip()
    if done.returncode:
        raise Error(message or f"{command[0]} ended with status {done.returncode}")
    words = shlex.split(done.stdout, comments=True)
    variables = {name: value for name, _, value in (word.partition("=") for word in words if word != "export")}
    if "anvil" not in variables["NCCL_GIN_PLUGIN"]:
        raise Error(message)
    if message:
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return variables
