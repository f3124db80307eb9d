"""Finds misspelled metadata in source text, so that a run stops before it starts.

Workers check the live classes too, which covers values that are computed or imported.
"""

import ast
from collections.abc import Iterator

from testrunner.errors import MetadataError
from testrunner.metadata import PARSERS
from testrunner.source_text import assignments, parse_source

_CLASSIFY_PARAMETERS = ("hardware", "frequency", "min_devices", "isolation")


def mistakes(path: str, source: str) -> Iterator[str]:
    if not any(word in source for word in (*PARSERS, "testrunner")):
        return
    tree = parse_source(source)
    imports_classify = any(
        isinstance(node, ast.ImportFrom) and node.module == "testrunner" for node in tree.body
    )
    spellings = ("testrunner.classify", *(["classify"] if imports_classify else []))
    for attribute, value in _declared(tree.body, spellings):
        if attribute in PARSERS and isinstance(value, ast.Constant) and value.value is not None:
            try:
                PARSERS[attribute](value.value)
            except MetadataError as error:
                yield f"{path}:{value.lineno}: {error}"


def _declared(
    body: list[ast.stmt], classify: tuple[str, ...]
) -> Iterator[tuple[str, ast.expr | None]]:
    for node in body:
        yield from assignments(node)
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            for call in node.decorator_list:
                if isinstance(call, ast.Call) and ast.unparse(call.func) in classify:
                    positional = zip(_CLASSIFY_PARAMETERS, call.args, strict=False)
                    named = ((keyword.arg, keyword.value) for keyword in call.keywords)
                    yield from ((f"ci_{name}", value) for name, value in (*positional, *named))
        if isinstance(node, ast.ClassDef):
            yield from _declared(node.body, classify)
