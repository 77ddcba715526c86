"""Fail if a folder imports from one that is not below it, or names one of ours absolutely."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

MAY_IMPORT = {
    "core": set(),
    "proto": set(),
    "envs": {"core"},
    "agents": {"core", "envs"},
    "server": {"core", "proto", "envs", "agents"},
    "bellmesh": {"core", "proto", "envs", "agents", "server"},
}


def imported(node: ast.AST, package: list[str]) -> Iterator[list[str]]:
    if isinstance(node, ast.Import):
        yield from (alias.name.split(".") for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = package[: len(package) - node.level + 1] if node.level else []
        yield from ([*base, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names)


def violations(root: Path) -> Iterator[str]:
    for folder, allowed in MAY_IMPORT.items():
        for path in sorted((root / folder).rglob("*.py")):
            parts = path.relative_to(root).parent.parts
            package = list(parts) if folder == "bellmesh" else ["bellmesh", *parts]
            for node in ast.walk(ast.parse(path.read_bytes())):
                for name in imported(node, package):
                    target = name[1] if name[1:] and name[1] in MAY_IMPORT else "bellmesh"
                    if name[0] in MAY_IMPORT and (name[0] != "bellmesh" or target not in {folder, *allowed}):
                        yield f"{path.relative_to(root)}:{node.lineno}: {folder} may not import {'.'.join(name)}"


if __name__ == "__main__":
    found = list(violations(Path(__file__).parent.parent))
    print(*found, sep="\n", end="\n" * bool(found))
    sys.exit(bool(found))
