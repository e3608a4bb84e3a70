"""The gin-anvil command of a wheel, which becomes the real one."""

import os
import signal
import subprocess
import sys

from . import _nccl, command_path


def _links_no_nccl(arguments: list[str]) -> bool:
    """Asks `run`, whose first line names the program's library."""
    done = subprocess.run([command_path(), "run", "--dry-run", *arguments], capture_output=True, check=False)
    return done.stdout.startswith(b"# no NCCL")


def main() -> None:
    # The command cannot see which NCCL an interpreter will open.
    problem = _nccl.why_too_old() if sys.argv[1:2] == ["run"] else None
    if problem and _links_no_nccl(sys.argv[2:]):
        print(f"gin-anvil: {problem}", file=sys.stderr, flush=True)
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(command_path(), ["gin-anvil", *sys.argv[1:]])


if __name__ == "__main__":
    main()
