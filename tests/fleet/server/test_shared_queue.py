"""The queue's contract and its leases, on a real server and with no worker."""

import os
import time

import pytest
from queue_contract import QueueContract
from servers import published

from testrunner.errors import UsageError
from testrunner.fleet.link import Link
from testrunner.fleet.messages import WIDEST, Books, End, Entry, Mark, News, Parcel, Status, Wish
from testrunner.fleet.queue import SharedQueue

pytestmark = pytest.mark.needs_server

LEASE = 1.0
TAKING = Wish(idle=1, takes_serial=True)


class Tended(SharedQueue):
    """Does at once what a batch does at each turn, with room for all the work."""

    def take(self, accepts):
        self.link.wish(Wish(takes_all=True, takes_serial=True))
        self._exchange()
        return super().take(accepts)

    @property
    def is_done(self):
        for claim in [claim for claim in self.claims.values() if not claim.unfinished]:
            self.end(claim, End.DONE)
        self._exchange()
        return super().is_done

    def _exchange(self):
        self.link.wait()
        self.hear()


class TestSharedQueue(QueueContract):
    @pytest.fixture
    def make(self, server, tmp_path):
        links = []

        def make(*work):
            entries = [Entry(str(n), n, serial=each.unit.serial) for n, each in enumerate(work)]
            links.append(Link(published(server, entries), 30.0, 1, 1))
            return Tended(links[-1], [[each.unit] for each in work], tmp_path)

        yield make
        for link in links:
            link.leave()


class ByHand:
    """A runner that speaks only when it is told to."""

    def __init__(self, client, devices=1):
        self._client, self.turn, self.held = client, 0, {}
        self._identity = {"token": os.urandom(4).hex(), "devices": devices, "wanted": devices}

    def say(self, *parcels, wish=Wish(), stop="", leaves=False):  # noqa: B008
        self.turn += 1
        details = {"held": list(self.held.items()), "parcels": parcels, "stop": stop}
        details.update(stop_under=list(self.held), leaves=leaves, wish=wish)
        self.again = lambda: self._client.call(
            News, "exchange", **self._identity, turn=self.turn, **details
        )
        news = self.again()
        for lease in (*news.lost, *(parcel.lease for parcel in parcels if parcel.end)):
            self.held.pop(lease, None)
        self.held.update((grant.lease, grant.name) for grant in news.grants)
        return news

    def take(self, wish=TAKING):
        return next(iter(self.say(wish=wish).grants), None)


def entries(count):
    return [Entry(str(n), n) for n in range(count)]


def let_leases_expire(client):
    """Somebody is heard meanwhile, or the server would take the silence for an outage."""
    bystander, start = ByHand(client), time.monotonic()
    while time.monotonic() < start + 1.5 * LEASE:
        bystander.say()
        time.sleep(LEASE / 20)


def test_after_a_silence_of_all_a_lease_is_taken_only_once_its_holder_has_had_time(server):
    client = published(server, entries(1), LEASE)
    ByHand(client).take()
    time.sleep(1.5 * LEASE)
    newcomer = ByHand(client)
    assert not newcomer.take()
    let_leases_expire(client)
    assert newcomer.take().name == "0"


def test_a_runner_that_comes_back_late_changes_nothing(server):
    client = published(server, entries(1), LEASE)
    late, other = ByHand(client), ByHand(client)
    old = late.take()
    let_leases_expire(client)
    new = other.take()
    assert (new.name, new.deaths) == (old.name, 1) and new.lease > old.lease
    gift = Entry("0.1.1", 0, tests=("t",)).posted()
    parcel = Parcel(old.lease, "x", marks={"t": Mark.STANDS}, gifts=[gift], end=End.DONE)
    news = late.say(parcel, stop="it has failed")
    assert (news.lost, news.stop, news.open, news.failed) == ((old.lease,), "", 1, 0)
    books = client.call(Books, "books")
    assert (books.logged, books.posted, books.done, books.deaths) == (0, 1, {}, {"0": "0"})


def test_a_lease_that_is_renewed_stays_and_so_does_one_that_nobody_wants(server):
    client = published(server, entries(1), LEASE)
    holder, other = ByHand(client), ByHand(client)
    grant = holder.take()
    let_leases_expire(client)
    assert not holder.say().lost and not other.take()
    assert not holder.say(Parcel(grant.lease, end=End.DONE)).open


@pytest.mark.parametrize("count", [0, 1])
def test_a_build_has_not_ended_before_its_first_runner_has_joined(server, count):
    assert not published(server, entries(count)).call(Status, "status").has_ended


def test_a_request_that_is_repeated_is_carried_out_once(server):
    runner = ByHand(client := published(server, entries(3)))
    grant = runner.take()
    news = runner.say(Parcel(grant.lease, "x", end=End.DONE, tests=5), wish=TAKING)
    assert runner.again() == news and (news.tests, news.waiting) == (5, 1)
    assert client.call(Books, "books").logged == 1


@pytest.mark.parametrize("end", [End.HANDED_BACK, End.CUT, None])
def test_what_is_handed_back_goes_first_and_blames_nobody(server, end):
    client = published(server, entries(2))
    leaver = ByHand(client)
    grant = leaver.take()
    leaver.say(*[Parcel(grant.lease, end=end)] if end else [], leaves=not end)
    again = ByHand(client).take()
    assert (again.name, again.deaths) == ("0", 0)


def test_what_a_lost_runner_gave_away_is_not_given_out_with_its_unit_again(server):
    client = published(server, entries(1), LEASE)
    giver, gift = ByHand(client), Entry("0.1.1", 0, tests=("t",)).posted()
    giver.say(Parcel(giver.take().lease, gifts=[gift], ids="names"))
    let_leases_expire(client)
    heir = ByHand(client)
    assert heir.take(Wish(idle=1, takes_suspect=False)).name == "0.1.1"
    grant = heir.take()
    assert (grant.name, grant.given, grant.ids) == ("0", (gift.entry,), "names")


def test_each_runner_gets_first_what_is_hardest_to_place(server):
    needs = [(1, False), (2, False), (1, True), (WIDEST, False), (4, False)]
    client = published(server, [Entry(str(n), n, *need) for n, need in enumerate(needs)])
    small, large = ByHand(client), ByHand(client, devices=2)
    large.say()
    assert [small.take(Wish(idle=1)).name, small.take().name, small.take()] == ["0", "2", None]
    assert (small.say().open, small.say().unfit) == (2, 2)
    assert {large.take().name, large.take().name, large.take()} == {"1", "3", None}


def test_only_runners_that_are_alive_count_as_idle(server):
    client = published(server, entries(1), LEASE)
    busy, idle = ByHand(client), ByHand(client)
    busy.take()
    idle.take(Wish(idle=3))
    assert busy.say().demand.idle == 3
    time.sleep(LEASE)
    assert busy.say().demand.idle == 0


def test_a_server_that_has_gone_back_to_older_data_is_noticed(server):
    runner = ByHand(published(server, entries(1)))
    runner.say()
    server.client.save()
    runner.take()
    server.stop()
    server.start()
    with pytest.raises(UsageError, match="has lost build b"):
        runner.say()


def test_a_full_server_says_so(server):
    runner = ByHand(published(server, entries(1)))
    server.client.config_set("maxmemory", 1)
    with pytest.raises(UsageError, match=r"answers: .*maxmemory"):
        runner.take()
