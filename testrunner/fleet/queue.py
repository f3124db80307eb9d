"""A `WorkQueue` that claims entries of a build as the pool has room for them.

All that follows from an entry, such as the rest of a file after a crash, stays on this runner
under the same lease. Its results count only once the whole of it is committed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from testrunner.errors import UsageError
from testrunner.execution.work_queue import LocalQueue, Work
from testrunner.fleet.claim import Claim, claim_of
from testrunner.fleet.link import Link
from testrunner.fleet.messages import MOST_DEATHS, WIDEST, End, Grant, Wish, packed, unpack
from testrunner.model.units import Unit
from testrunner.protocol.places import Workplace
from testrunner.support.codec import to_json
from testrunner.support.disk.files import replacing


class SharedQueue:
    def __init__(self, link: Link, units: Sequence[Sequence[Unit]], scratch: Path) -> None:
        """`units` has, for each unit of the build's plan, those that this machine makes of it."""
        self.link = link
        self.news = link.first
        self.claims: dict[int, Claim] = {}  # By lease.
        # Too many runners were lost on these, so they are not run.
        self.fatal_claims: list[tuple[Claim, list[Work]]] = []
        self.committed: set[int] = set()
        self.orphans: list[Work] = []  # Work whose lease is gone.
        self.on_taken: Callable[[Claim, list[Work]], object] = lambda claim, work: None
        self.on_lost: Callable[[int], object] = lambda lease: None
        self._units = units
        self._workplace = Workplace(str(scratch / "any"))
        self._local = LocalQueue(())
        self._damage = ""
        self._is_leaving = False

    @property
    def trouble(self) -> str:
        return self._damage or self.link.trouble

    @property
    def is_done(self) -> bool:
        """A runner stays while others hold work, since that may be divided, or come back."""
        is_over = not self.news.open or not self.news.runner
        return is_over and not (self.claims or self.orphans) and self._local.is_done

    @property
    def is_dry(self) -> bool:
        return self._local.is_dry and not self.news.waiting

    def take(self, accepts: Callable[[Work], bool]) -> Work | None:
        return self._local.take(accepts)

    def add(self, work: Work) -> None:
        if claim := self.claims.get(work.unit.claim):
            claim.unfinished += 1
            self._local.add(work)

    def finish(self, work: Work, rest: Sequence[Work]) -> None:
        if claim := self.claims.get(work.unit.claim):
            claim.unfinished += len(rest) - 1
        else:
            self.orphans.extend(rest)
            rest = ()
        self._local.finish(work, rest)

    def withdraw(self) -> list[Work]:
        """Withdraw the work that waits here and on the server, so this blocks.

        A runner that is leaving withdraws only its own.
        """
        if not (self._is_leaving or self.is_done):
            self.link.wait()
            self.hear()
            self.link.wish(Wish(takes_all=True, takes_serial=True))
            self.link.wait()
            self.hear()
        waiting = self._local.withdraw()
        for work in waiting:
            self.claims[work.unit.claim].unfinished -= 1
        return waiting

    def hear(self) -> None:
        for news in self.link.news():
            self.news = news
            for lease in news.lost:
                if lease in self.claims:
                    self._drop(lease)
                self.committed.discard(lease)
                self.on_lost(lease)
            for grant in news.grants:
                try:
                    self._claim(grant)
                except UsageError as error:
                    self._damage = str(error)

    def ask(self, wish: Wish) -> None:
        """Work that a lost runner held is spread out, so that the next loss blames only one."""
        has_suspect = any(claim.deaths for claim in self.claims.values())
        idle = 0 if self._local.has_waiting or self.fatal_claims or self._is_leaving else wish.idle
        self.link.wish(replace(wish, idle=idle, takes_suspect=not has_suspect))

    def give(self, unit: Unit, tests: Sequence[str], devices: int = 1) -> None:
        """Makes these tests of a claimed unit an entry of their own."""
        claim = self.claims[unit.claim]
        claim.gifts += 1
        claim.given.update(tests)
        needs = 1 if unit.is_narrow else claim.entry.devices
        if devices != 1:
            needs = devices if needs == WIDEST else max(needs, devices)
        entry = replace(
            claim.entry,
            name=f"{claim.entry.unit}.{claim.lease}.{claim.gifts}",
            devices=needs,
            serial=unit.serial,
            tests=tuple(tests),
            variant=unit.launch.variant,
            is_piece=unit.is_piece,
        )
        parcel = replace(claim.parcel(), gifts=[entry.posted()])
        is_first = claim.entry.tests is None and claim.gifts == 1
        if is_first and (ids_file := self._ids_file_of(unit)).exists():
            parcel.ids = packed(ids_file.read_bytes())
        self.link.send(parcel)

    def end(self, claim: Claim, end: End) -> None:
        if end is not End.HANDED_BACK:
            self.committed.add(claim.lease)
        self.link.send(self._drop(claim.lease).parcel(end))

    def hand_back(self) -> None:
        self._is_leaving = True
        for claim in list(self.claims.values()):
            self.end(claim, End.HANDED_BACK)

    def _claim(self, grant: Grant) -> None:
        with self.link.server.reading(f"entry {grant.name!r:.40}"):
            claim = claim_of(grant)
            work = claim.work_on(self._units[claim.entry.unit])
            ids = unpack(tuple[str, ...], grant.ids) if grant.ids and work else None
        if ids is not None:
            with replacing(self._ids_file_of(work[0].unit)) as file:
                file.write(to_json(ids))
        self.claims[claim.lease] = claim
        claim.unfinished = len(work)
        self.on_taken(claim, work)
        if claim.deaths >= MOST_DEATHS:
            self.fatal_claims.append((claim, work))
        else:
            for each in work:
                self._local.append(each)

    def _drop(self, lease: int) -> Claim:
        claim = self.claims.pop(lease)
        if claim.unfinished:
            self.orphans += [w for other, work in self.fatal_claims if other is claim for w in work]
            self.fatal_claims = [pair for pair in self.fatal_claims if pair[0] is not claim]
            for work in self._local.withdraw():
                if work.unit.claim == lease:
                    self.orphans.append(work)
                else:
                    self._local.append(work)
        return claim

    def _ids_file_of(self, unit: Unit) -> Path:
        """Return the file with the ids of the unit's first collection.

        It gives a test whose id changes with each collection one name on all runners.
        """
        return Path(self._workplace.first_collection(unit.file, ""))
