"""Which worker may use which device, among all of this user's runners on the machine.

A device has a number of lock files, and a lease takes its share of them. So runners that put
different numbers of workers on a device still keep out of each other's way. The system drops the
locks of a controller that is killed, and its workers end with it.

A worker with one device sees the job's others behind it, unless its tests are known to need none of
them: a test that finds too few would skip itself, or not even exist.
"""

import os
import re
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from testrunner.errors import UsageError
from testrunner.execution.devices import Devices
from testrunner.execution.processes.fork_client import Variables
from testrunner.metadata import DEVICE_COUNT_VARIABLE

if TYPE_CHECKING:
    from filelock import BaseFileLock

_LOCKS = 12


@dataclass
class Lease:
    ids: tuple[str, ...] = ()
    variables: Variables = ()
    shows_others: bool = False  # Its worker sees devices besides these.
    hides_others: bool = False  # The job has devices that its worker does not see.
    locks: list["BaseFileLock"] = field(default_factory=list)
    users: Counter[str] = field(default_factory=Counter)

    def release(self) -> None:
        self.users.subtract(self.ids)
        self.ids = ()
        while self.locks:
            self.locks.pop().release()


class Leases:
    def __init__(self, device: str, found: Devices, per_device: int, directory: str | None) -> None:
        """`found` are the devices that the job may use."""
        self.ids = found.ids
        self._names = {
            name: re.sub(r"\W", "_", f"{device}-{identity}")
            for name, identity in zip(found.ids, found.identities, strict=True)
        }
        self._found = found
        self._per_device = per_device
        self._directory = _private_directory(directory)
        self._users: Counter[str] = Counter()

    def take(self, wanted: int, is_narrow: bool = False) -> Lease | None:
        """Lease so many devices, or return None while they are taken."""
        wanted = min(wanted, len(self.ids))
        lease = Lease(users=self._users)
        can_hide = bool(self._found.visibility) and wanted < len(self.ids)
        lease.shows_others = can_hide and wanted == 1 and not is_narrow
        lease.hides_others = can_hide and not lease.shows_others
        chosen: list[str] = []
        for device in sorted(self._candidates(lease), key=self._users.__getitem__):
            if len(chosen) < wanted:
                locks = self._lock(device, is_whole=wanted > 1)
                lease.locks += locks
                if locks:
                    chosen.append(device)
        if len(chosen) < wanted:
            lease.release()
            return None
        lease.ids = tuple(sorted(chosen, key=self.ids.index))
        self._users.update(lease.ids)
        if can_hide:
            start = self.ids.index(lease.ids[0])
            seen = (*self.ids[start:], *self.ids[:start]) if lease.shows_others else lease.ids
            shown = {**self._found.showing(seen), DEVICE_COUNT_VARIABLE: str(len(seen))}
            lease.variables = tuple(shown.items())
        return lease

    def _candidates(self, lease: Lease) -> tuple[str, ...]:
        """Where the order is fixed, a worker that sees all devices computes on the first."""
        if self._found.keeps_order or not self._found.visibility:
            return self.ids
        return self.ids[:1] if lease.shows_others else self.ids[::-1]

    def _lock(self, device: str, is_whole: bool) -> list["BaseFileLock"]:
        from filelock import FileLock, Timeout

        if self._users[device] >= self._per_device:
            return []
        total = max(_LOCKS, self._per_device)
        share = total if is_whole else total // self._per_device
        held: list[BaseFileLock] = []
        for number in range(total):
            # The directory decides who may take part, and `lease_dir` may be for several users.
            lock = FileLock(self._directory / f"{self._names[device]}.{number}", mode=0o666)
            with suppress(Timeout):
                lock.acquire(timeout=0)
                held.append(lock)
            if len(held) == share:
                return held
            if len(held) + total - number - 1 < share:
                break
        while held:
            held.pop().release()
        return []


def _private_directory(stated: str | None) -> Path:
    if stated:
        os.makedirs(stated, exist_ok=True)
        return Path(stated)
    if os.name != "posix":
        return _private_directory(os.path.join(tempfile.gettempdir(), "testrunner-leases"))
    # TMPDIR is avoided, since schedulers set it for each job.
    top = "/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir()
    directory = Path(top, f"testrunner-leases-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise UsageError(f"{directory} is not yours alone; remove it, or set lease_dir")
    return directory
