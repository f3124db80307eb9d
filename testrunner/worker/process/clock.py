"""A clock that tests cannot stop."""

from time import perf_counter


class Clock:
    # The clock is kept on a class, since freezegun and its like replace it in modules' globals.
    now = staticmethod(perf_counter)
