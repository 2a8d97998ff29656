"""The wheel's commands. They live outside `moefuse`, whose import loads PyTorch."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _become(tool: str) -> NoReturn:
    # Python ignores SIGPIPE, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    path = Path(__file__).parent.parent / "moefuse" / "_native" / "bin" / tool
    os.execv(path, [tool, *sys.argv[1:]])


def moe_opt() -> NoReturn:
    _become("moe-opt")


def moe_run() -> NoReturn:
    _become("moe-run")
