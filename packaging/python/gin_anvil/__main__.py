"""The gin-anvil command of a wheel, which becomes the real one."""

import os
import signal
import sys

from . import _nccl, command_path


def main() -> None:
    # The command cannot see which NCCL an interpreter will open.
    problem = _nccl.why_too_old() if sys.argv[1:2] == ["run"] else None
    if problem:
        print(f"gin-anvil: {problem}", file=sys.stderr, flush=True)
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(command_path(), ["gin-anvil", *sys.argv[1:]])


if __name__ == "__main__":
    main()
