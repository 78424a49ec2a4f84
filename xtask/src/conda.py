"""Installs packages from conda-forge into a directory, for machines without micromamba.

Usage: conda.py DIRECTORY PACKAGE=VERSION...
"""

import asyncio
import sys

from rattler import VirtualPackage, install, solve  # type: ignore[import-not-found]


async def create(directory: str, packages: list[str]) -> None:
    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, directory, show_progress=False)


asyncio.run(create(sys.argv[1], sys.argv[2:]))
