"""The interpreter's registries of codecs, which no module holds."""

import codecs
import encodings
import gc
from collections.abc import Collection
from typing import Any

_HANDLERS = "<codecs' error handlers>"
_SEARCHERS = "<codecs' search functions>"
CODEC_TABLES = (_HANDLERS, _SEARCHERS)


def codec_tables(only: Collection[str]) -> dict[str, Any]:
    """Find each table by what it is known to hold, unless `only` other states are wanted."""
    if only and not any(name.startswith(CODEC_TABLES) for name in only):
        return {}
    gc.unfreeze()
    strict = codecs.lookup_error("strict")
    tables: dict[str, Any] = {}
    for holder in gc.get_referrers(strict, encodings.search_function):
        if type(holder) is dict and holder.get("strict") is strict and "ignore" in holder:
            tables[_HANDLERS] = holder
        elif type(holder) is list and holder[0] is encodings.search_function:
            tables[_SEARCHERS] = holder
    return tables
