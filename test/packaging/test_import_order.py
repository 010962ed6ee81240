"""Imports run one way between the package's parts."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "objectsplat_ros"

# A part imports only from the lines above its own.
ORDER = """
errors threads progress msg srv
settings hub weights
core
depth splat sensors rehearsal
map device
quicksplat objectgs surface planning recordings revision
scene_graph
migration
scene_map synthetic
subscriber saving goals calibration training
mapper results
intake saved rescue checks
offline ros
evaluation
commands
cli
__main__
"""
RANKS = {part: rank for rank, line in enumerate(ORDER.splitlines()) for part in line.split()}


def parts_imported_by(path):
    """Within functions and for type checkers too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, *rest in ((prefix + alias.name).split(".") for alias in node.names):
                if package == PACKAGE.name:
                    yield from rest[:1]


def test_no_part_imports_from_its_own_line_or_a_later_one():
    wrong = []
    for path in sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}):
        own = path.relative_to(PACKAGE).with_suffix("").parts[0]
        others = set(parts_imported_by(path)) - {own}
        wrong += [f"{path} imports {other}" for other in others if RANKS[other] >= RANKS[own]]
    assert not wrong
