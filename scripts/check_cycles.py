"""Fails if our modules import each other in a cycle, even inside a function or under TYPE_CHECKING.

import-linter's `acyclic_siblings` does not do this job. It treats a folder as one module, and it misses a
cycle between a package's __init__.py and one of that package's modules.
"""

import graphlib
import sys
import tomllib
from pathlib import Path

import grimp

root = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(root))
packages = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["importlinter"]["root_packages"]
graph = grimp.build_graph(*packages, cache_dir=None)
importers = {module: graph.find_modules_that_directly_import(module) for module in sorted(graph.modules)}
try:
    graphlib.TopologicalSorter(importers).prepare()
except graphlib.CycleError as error:
    cycle = " -> ".join(error.args[1])
    sys.exit(f"These modules import each other: {cycle}. Move what they share into a module of its own.")
