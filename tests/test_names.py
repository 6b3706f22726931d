import ast
from collections import defaultdict
from pathlib import Path

import tocsin

PACKAGE = Path(tocsin.__file__).parent


def test_each_public_class_has_a_name_of_its_own():
    modules = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                modules[node.name].append(str(path.relative_to(PACKAGE)))
    assert "TocsinError" in modules
    assert {name: found for name, found in modules.items() if len(found) > 1} == {}
