"""The modules that a source file imports whenever it is loaded.

This matches text rather than parsing it: parsing PyTorch's tests takes seconds, and a wrong
answer costs only time, since each worker checks what it really imports.
"""

import re

_TRY_BLOCK = re.compile(r"^try:.*\n((?:[ \t]+.*\n|\n)+)", re.MULTILINE)
_STATEMENT = re.compile(
    r"^(?:import[ \t]+(?P<modules>[\w., \t]+)"
    r"|from[ \t]+(?P<source>[\w.]+)[ \t]+import[ \t]*(?P<names>\([^)]*\)|.*)"
    r"|(?:\w+ *= *)?pytest\.importorskip\([\"'](?P<optional>[\w.]+))",
    re.MULTILINE,
)
_BEFORE_A_STATEMENT = re.compile(r"[\n:;][ \t]*(?=(?:import|from)[ \t])")
_FIRST_WORD = re.compile(r"(?:^|,)[\s(]*([\w.]+)")


def imported_names(source: str) -> list[str]:
    """Return dotted names in order. `from a import b` gives `a` and `a.b`, module or not."""
    names: list[str] = []
    for match in _STATEMENT.finditer(_TRY_BLOCK.sub(_dedent, source)):
        if origin := match["source"]:
            prefix = origin if origin.endswith(".") else f"{origin}."
            members = _FIRST_WORD.findall(re.sub(r"#.*", "", match["names"]))
            names += [origin, *(prefix + member for member in members)]
        else:
            names += _FIRST_WORD.findall(match["modules"] or match["optional"])
    return list(dict.fromkeys(names))


def all_imported_names(source: str) -> list[str]:
    """Like `imported_names`, but include imports in functions and under conditions."""
    return imported_names(_BEFORE_A_STATEMENT.sub("\n", source))


def is_within(module: str, package: str) -> bool:
    return module == package or module.startswith(f"{package}.")


def _dedent(block: re.Match[str]) -> str:
    body = block[1].lstrip("\n")
    indent = body[: len(body) - len(body.lstrip(" \t"))]
    return re.sub(f"^{indent}", "", body, flags=re.MULTILINE)
