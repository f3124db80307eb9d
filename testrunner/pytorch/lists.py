"""The lists for a checkout that has no `run_test.py`: first the profile's, then its own."""

from collections.abc import Sequence
from functools import cache

from testrunner.settings.checkout_lists import CheckoutLists, Names
from testrunner.support.wording import matches_any

# Entries whose handler goes by their name.
DOCTESTS = "doctests"
SANITY_CHECK = "test_ci_sanity_check_fail"
OPENREG = "test_openreg"
EXTENSIONS = ("test_cpp_extensions_aot_ninja", "test_cpp_extensions_aot_no_ninja")
AUTOLOAD = ("test_autoload_enable", "test_autoload_disable")
NAMED_HANDLERS = (DOCTESTS, SANITY_CHECK, OPENREG, *EXTENSIONS, *AUTOLOAD)


def checkout_lists(layers: Sequence[dict[str, Names]]) -> CheckoutLists:
    """`layers` are those of the settings, of which the first is the profile's."""
    return CheckoutLists(**{key: names for layer in layers for key, names in layer.items()})


def is_listed(name: str, names: Names) -> bool:
    exact, patterns, excepted = _by_kind(names)
    return (name in exact or matches_any(name, patterns)) and not matches_any(name, excepted)


def prefixes(names: Names) -> Names:
    return tuple(f"{name.removesuffix('*')}*" for name in names)


@cache
def _by_kind(names: Names) -> tuple[frozenset[str], list[str], list[str]]:
    """Splits a list into names, patterns and exceptions, since a thousand files look it up."""
    taken = [name for name in names if not name.startswith("!")]
    excepted = [name[1:] for name in names if name.startswith("!")]
    return frozenset(taken), [name for name in taken if "*" in name], excepted
