"""What can be learnt of this process's NCCL without starting it."""

from __future__ import annotations

import ctypes
import os
import re
from importlib import metadata
from pathlib import Path

_OLDEST = (2, 30, 4)


def mapped_files(name: str) -> list[str]:
    """The mapped files whose names start so."""
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    paths = {line[line.index("/") :] for line in lines if "/" in line}
    return sorted(path for path in paths if os.path.basename(path).startswith(name))


def _loaded() -> list[tuple[tuple[int, ...], str]]:
    found: list[tuple[tuple[int, ...], str]] = []
    for path in mapped_files("libnccl.so") + mapped_files("librccl.so"):
        code = ctypes.c_int()
        if os.path.exists(path) and not ctypes.CDLL(path).ncclGetVersion(ctypes.byref(code)):
            found.append(((code.value // 10000, code.value // 100 % 100, code.value % 100), path))
    return found


def _wheels() -> dict[str, tuple[int, ...]]:
    """Of two with one name, the first on sys.path counts."""
    found: dict[str, tuple[int, ...]] = {}
    for wheel in metadata.distributions():
        name = (wheel.metadata["Name"] or "").lower().replace("_", "-")
        if re.fullmatch(r"nvidia-nccl-cu\d+", name):
            found.setdefault(name, tuple(int(part) for part in re.findall(r"\d+", wheel.version)[:3]))
    return found


def _dotted(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))


def why_too_old() -> str | None:
    """Judges the NCCL that is loaded or, until one is, the wheel that PyTorch will load."""
    loaded = _loaded()
    if loaded and max(loaded)[0] >= _OLDEST:
        return None
    wheels = _wheels()
    at_hand = loaded or [(release, f"the wheel {name}") for name, release in wheels.items()]
    if not at_hand or max(at_hand)[0] >= _OLDEST:
        return None
    release, place = max(at_hand)
    old_wheels = [name for name in wheels if wheels[name] == release]
    if old_wheels:
        remedy = f"Upgrade it with `pip install --no-deps '{old_wheels[0]}>={_dotted(_OLDEST)}'`."
    else:
        remedy = "Put a later one in its place, or first in LD_LIBRARY_PATH."
    return f"NCCL {_dotted(release)} ({place}) is too old to load gin-anvil, which needs {_dotted(_OLDEST)}. {remedy}"


def has_started() -> bool:
    """Whether a communicator exists. Each has a Unix socket, whose name gives it away."""
    getsockname = ctypes.CDLL(None).getsockname
    for descriptor in os.listdir("/proc/self/fd"):
        address = ctypes.create_string_buffer(128)
        size = ctypes.c_uint(len(address))
        if not getsockname(int(descriptor), address, ctypes.byref(size)) and b"/nccl-socket-" in address.raw:
            return True
    return False
