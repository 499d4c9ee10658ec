"""Cleans up after a lab process that died: kills its children and removes its folders.

Reads lines of `+item` and `-item` until its input closes. An item is a process group or a path.
"""

import contextlib
import os
import shutil
import signal
import sys

if __name__ == "__main__":
    left: set[str] = set()
    for line in sys.stdin:
        (left.add if line[0] == "+" else left.discard)(line[1:-1])
    for group in filter(str.isdigit, left):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(int(group), signal.SIGKILL)
    for path in filter(os.path.isabs, left):
        shutil.rmtree(path, ignore_errors=True)
