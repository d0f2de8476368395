"""Prints constraints that hold each dependency at the lowest version that pyproject.toml allows.

A resolver's "lowest" would quietly take a later one where two floors conflict.
"""

import re
import tomllib
from itertools import chain
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
    if not requirement.startswith("markovmesh["):
        floor = re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", requirement)
        if floor is None:
            raise SystemExit(f"{requirement} has no lowest version; give it one with >=")
        print(f"{floor[1]}=={floor[2]}")
