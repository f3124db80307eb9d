"""Puts off the garbage collector's passes over all objects while a file's tests are generated.

A file with tens of thousands of tests would have ten such passes, which find next to nothing.
Young objects are collected as usual, and the pass that is due follows soon after `resume`.
"""

import gc

_NEVER = 2**30
_USUAL = gc.get_threshold()[2]


def put_off() -> None:
    young, middle, old = gc.get_threshold()
    if old == _USUAL:
        gc.set_threshold(young, middle, _NEVER)


def resume() -> None:
    """Restore the usual threshold, unless the test file has set one of its own."""
    young, middle, old = gc.get_threshold()
    if old == _NEVER:
        gc.set_threshold(young, middle, _USUAL)
