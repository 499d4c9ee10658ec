"""Installs conda-forge packages into a folder: `python download.py FOLDER SPEC...`.

A program of its own, because py-rattler starts threads and needs the machine's network.
"""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def download(prefix: str, specs: list[str]) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(download(sys.argv[1], sys.argv[2:]))
    # py-rattler's threads can crash an interpreter that is shutting down.
    os._exit(0)
