"""The global random generators of Python, NumPy, torch and its devices, behind one interface."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import string_at
from typing import Any

_WORDS = 624  # In the state of a Mersenne Twister.
# A generator that has moved on by more than so many words is taken to have been seeded.
_MOST_DRAWN = 2**22


class Generator:
    name: str  # A diagnosis calls the generator's state by this name.
    seeded_with = 0
    is_by_test = True  # If False, the tests that one class spells out share their seed.

    def seed(self, number: int) -> None:
        raise NotImplementedError

    def state(self) -> Any:
        """Return the state in a form that JSON can hold."""
        raise NotImplementedError

    def put(self, state: Any) -> None:
        raise NotImplementedError

    def was_reseeded(self) -> bool:
        """Whether anything but drawing has moved it since it got `seeded_with`."""
        raise NotImplementedError


class PythonGenerator(Generator):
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
        start = random.Random(self.seeded_with).getstate()[1]
        now = self.state()[1]
        is_fresh = now[0] == 2**31
        return start != now and (is_fresh or not _leads_to(start, now))


class NumPyGenerator(Generator):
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


class TorchGenerator(Generator):
    name = "torch.get_rng_state()"

    def __init__(self, module: Any) -> None:
        self._torch = module
        self._live = module.default_generator

    def seed(self, number: int) -> None:
        self._live.manual_seed(number)

    def state(self) -> Any:
        return _state_of(self._torch, self._live)

    def put(self, state: Any) -> None:
        _put(self._torch, self._live, state)

    def was_reseeded(self) -> bool:
        return bool(self._live.initial_seed() != self.seeded_with)


class GpuGenerators(Generator):
    """The generators of CUDA or XPU. Nothing here starts a device: seeds are queued until then."""

    is_by_test = False

    def __init__(self, torch: Any, device: str) -> None:
        self.name = f"torch.{device}.get_rng_state()"
        self._torch = torch
        self._module = getattr(torch, device)
        self._waiting = self._module._lazy_seed_tracker
        self._ours: object = None  # The last call that this object has queued.

    def seed(self, number: int) -> None:
        self._for_each(lambda _, live: live.manual_seed(number))

    def state(self) -> Any:
        if not self._is_started:
            return None
        return [_state_of(self._torch, live) for live in self._module.default_generators]

    def put(self, state: Any) -> None:
        if state is not None:
            self._for_each(lambda index, live: _put(self._torch, live, state[index]))
        elif self._is_started or not self.was_reseeded():
            self.seed(self.seeded_with)

    def was_reseeded(self) -> bool:
        if not self._is_started:
            return self._waiting.get_calls()[-1][0] is not self._ours
        return any(g.initial_seed() != self.seeded_with for g in self._module.default_generators)

    @property
    def _is_started(self) -> bool:
        return bool(self._module.is_initialized())

    def _for_each(self, act: Callable[[int, Any], object]) -> None:
        def call() -> None:
            for index, live in enumerate(self._module.default_generators):
                act(index, live)

        if self._is_started:
            with suppress(RuntimeError):  # A dead context is for the test to meet.
                call()
        else:
            # This queues as `manual_seed_all` does, without formatting the stack for each test.
            self._waiting.queue_seed_all(call, [])
            self._ours = call


class BackendGenerators(Generator):
    """The generators of any other device, of which torch asks only that they can be seeded."""

    is_by_test = False

    def __init__(self, torch: Any, device: str, host: TorchGenerator) -> None:
        self.name = f"torch.{device}.get_rng_state()"
        self._torch = torch
        self._device = device
        self._host = host

    def seed(self, number: int) -> None:
        module = vars(self._torch).get(self._device)  # It may be registered later.
        seed = getattr(module, "manual_seed_all", None) or getattr(module, "manual_seed", None)
        if not seed:
            return
        is_in_bad_fork = getattr(module, "_is_in_bad_fork", None)
        if is_in_bad_fork is None or not is_in_bad_fork():
            seed(number)

    def state(self) -> Any:
        return None

    def put(self, state: Any) -> None:
        if not self.was_reseeded():
            self.seed(self.seeded_with)

    def was_reseeded(self) -> bool:
        """Go by the CPU's generator, since `torch.manual_seed` seeds every device."""
        return self._host.was_reseeded()


def _of_torch(torch: Any, device: str | None) -> Iterator[Generator]:
    host = TorchGenerator(torch)
    yield host
    if torch.version.cuda or torch.version.hip:
        yield GpuGenerators(torch, "cuda")
    if device == "xpu" or getattr(torch.version, "xpu", None):
        yield GpuGenerators(torch, "xpu")
    if device not in (None, "cpu", "cuda", "xpu"):
        yield BackendGenerators(torch, str(device), host)


@contextmanager
def _without_modes(torch: Any) -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def _state_of(torch: Any, live: Any) -> str:
    with _without_modes(torch):
        state = live.get_state()
        return string_at(state.data_ptr(), state.numel()).hex()


def _put(torch: Any, live: Any, state: str) -> None:
    with _without_modes(torch):
        live.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))


def _leads_to(start: Sequence[int], end: Sequence[int]) -> bool:
    """Whether drawing takes a twister from one state to the other."""
    earlier = random.Random(0)
    later = random.Random(0)
    earlier.setstate((3, tuple(start), None))
    later.setstate((3, tuple(end), None))
    wanted = later.randbytes(16)
    drawn = b""
    words = _WORDS
    while words <= _MOST_DRAWN:
        drawn = drawn[-len(wanted) :] + earlier.randbytes(4 * words)
        if wanted in drawn:
            return True
        words *= 2
    return False


# For each module, a function from it and the job's type of device to its generators.
BY_MODULE: dict[str, Callable[[Any, str | None], Iterable[Generator]]] = {
    "random": lambda module, _: [PythonGenerator(module)],
    "numpy.random": lambda module, _: [NumPyGenerator(module)],
    "torch": _of_torch,
}
