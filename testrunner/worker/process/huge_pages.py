"""Moves the fork server's memory into huge pages: a fork and an exit take time by the page."""

import ctypes

# The move takes about 0.2 s with torch loaded, and saves each worker about 7 ms.
WORTHWHILE_FORKS = 30

_HUGE_PAGE = 2 * 1024 * 1024
_MADV_COLLAPSE = 25


def collapse() -> None:
    """Ask for huge pages for all anonymous memory. Linux before 6.1 refuses, at no cost."""
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    with open("/proc/self/maps", errors="replace") as maps:
        regions = [line.split() for line in maps]
    for addresses, permissions, _, _, _, *name in regions:
        start, end = (int(address, 16) for address in addresses.split("-"))
        if permissions == "rw-p" and name in ([], ["[heap]"]):
            first_page = (start + _HUGE_PAGE - 1) // _HUGE_PAGE * _HUGE_PAGE
            for page in range(first_page, end - _HUGE_PAGE + 1, _HUGE_PAGE):
                madvise(page, _HUGE_PAGE, _MADV_COLLAPSE)
