"""The benchmarks are not run here, so at least their imports of the library must hold."""

import ast
import importlib

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/*.py")), ids=lambda path: path.stem)
def test_what_a_benchmark_takes_from_the_library_exists(path):
    """Importing a benchmark would need its peers, and would define its flags."""
    nodes, modules, missing = list(ast.walk(ast.parse(path.read_text()))), {}, []
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("bakeline"):
            package = importlib.__import__(node.module, fromlist=[n.name for n in node.names])
            modules |= {n.asname or n.name: getattr(package, n.name) for n in node.names}
    for node in nodes:
        is_ours = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in modules
        if is_ours and not hasattr(modules[node.value.id], node.attr):
            missing.append(ast.unparse(node))
    assert not missing
