"""Walks nested arguments and results."""

import copy
import dataclasses
import sys
from collections.abc import Callable
from typing import Any


def walk(visit: Callable[[str, Any], Any], tree: Any, path: str = "") -> Any:
    """A copy of `tree` with ``visit(path, leaf)`` for each leaf. Keys go in sorted order."""
    if isinstance(tree, dict):
        mapping = copy.copy(tree)
        for key in sorted(tree, key=str):
            mapping[key] = walk(visit, tree[key], f"{path}[{key!r}]")
        return mapping
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        fields = zip(tree._fields, tree, strict=True)
        return type(tree)(*(walk(visit, item, f"{path}.{name}") for name, item in fields))
    if isinstance(tree, list | tuple):
        return type(tree)([walk(visit, item, f"{path}[{i}]") for i, item in enumerate(tree)])
    trees = getattr(sys.modules.get("jax"), "tree_util", None)
    if trees and tree is not None and not trees.all_leaves([tree]):
        return trees.tree_map_with_path(
            lambda keys, leaf: walk(visit, leaf, path + trees.keystr(keys)), tree
        )
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        record = copy.copy(tree)
        for field in dataclasses.fields(tree):
            item = walk(visit, getattr(tree, field.name), f"{path}.{field.name}")
            object.__setattr__(record, field.name, item)
        return record
    return visit(path, tree)


def leaves(tree: Any, path: str = "") -> list[tuple[str, Any]]:
    """Each leaf with its path."""
    found = []

    def visit(path: str, leaf: Any) -> Any:
        found.append((path, leaf))
        return leaf

    walk(visit, tree, path)
    return found
