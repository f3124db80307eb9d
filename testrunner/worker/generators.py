"""The global random generators of Python, NumPy and torch, behind one interface."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import string_at
from typing import Any

_WORDS = 624  # In the state of a Mersenne Twister.
# A generator that has moved on by more than so many words is taken to have been seeded.
_MOST_DRAWN = 2**22


class Generator:
    name: str  # Of its state, for a diagnosis.
    seeded_with = 0

    def seed(self, number: int) -> None:
        raise NotImplementedError

    def state(self) -> Any:
        """As JSON can hold it."""
        raise NotImplementedError

    def put(self, state: Any) -> None:
        raise NotImplementedError

    def was_reseeded(self) -> bool:
        """Whether anything but drawing has moved it since it got `seeded_with`."""
        raise NotImplementedError


class Pythons(Generator):
    name = "random.getstate() (rng)"

    def __init__(self, module: Any) -> None:
        self._live = module._inst

    def seed(self, number: int) -> None:
        self._live.seed(number)

    def state(self) -> Any:
        return self._live.getstate()

    def put(self, state: Any) -> None:
        self._live.setstate((state[0], tuple(state[1]), state[2]))

    def was_reseeded(self) -> bool:
        start, now = random.Random(self.seeded_with).getstate()[1], self.state()[1]
        is_fresh = now[0] == 2**31
        return start != now and (is_fresh or not _leads_to(start, now))


class NumPys(Generator):
    name = "numpy.random.get_state() (rng)"

    def __init__(self, module: Any) -> None:
        self._live = module.mtrand._rand
        self._spare = module.RandomState(0)

    def seed(self, number: int) -> None:
        self._live.seed(number)

    def state(self) -> Any:
        name, words, *rest = self._live.get_state()
        return name, words.tolist(), *rest

    def put(self, state: Any) -> None:
        self._live.set_state(tuple(state))

    def was_reseeded(self) -> bool:
        if type(self._live._bit_generator).__name__ != "MT19937":
            return True
        self._spare.seed(self.seeded_with)
        states = (self._spare.get_state(), self._live.get_state())
        start, now = ((*state[1].tolist(), state[2]) for state in states)
        is_fresh = now[1] == (1812433253 * (now[0] ^ now[0] >> 30) + 1) % 2**32
        return start != now and (is_fresh or not _leads_to(start, now))


class Torchs(Generator):
    name = "torch.get_rng_state()"

    def __init__(self, module: Any) -> None:
        self._torch = module
        self._live = module.default_generator

    def seed(self, number: int) -> None:
        self._live.manual_seed(number)

    def state(self) -> Any:
        with self._without_modes():
            state = self._live.get_state()
            return string_at(state.data_ptr(), state.numel()).hex()

    def put(self, state: Any) -> None:
        with self._without_modes():
            torch = self._torch
            self._live.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))

    def was_reseeded(self) -> bool:
        return bool(self._live.initial_seed() != self.seeded_with)

    @contextmanager
    def _without_modes(self) -> Iterator[None]:
        with self._torch._C.DisableTorchFunction(), self._torch._C._DisableTorchDispatch():
            yield


def _leads_to(start: Sequence[int], end: Sequence[int]) -> bool:
    """Whether drawing takes a twister from one state to the other."""
    earlier, later = random.Random(0), random.Random(0)
    earlier.setstate((3, tuple(start), None))
    later.setstate((3, tuple(end), None))
    wanted, drawn, words = later.randbytes(16), b"", _WORDS
    while words <= _MOST_DRAWN:
        drawn = drawn[-len(wanted) :] + earlier.randbytes(4 * words)
        if wanted in drawn:
            return True
        words *= 2
    return False


BY_MODULE: dict[str, Any] = {"random": Pythons, "numpy.random": NumPys, "torch": Torchs}
