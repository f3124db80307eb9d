"""A runner's side of the exchange, on a thread: leases are renewed whatever the pool waits for."""

import os
import threading
from dataclasses import replace

from testrunner.errors import UsageError
from testrunner.fleet.connection import Server
from testrunner.fleet.messages import End, News, Parcel, Wish, escaped

_SLOWEST, _FASTEST = 1.0, 0.1  # Seconds between two exchanges.
_MOST_A_SECOND = 1000  # The most exchanges a second, for all runners together.


def pause_between_exchanges(runners: int, is_dry: bool, lease: float) -> float:
    """Once no work waits, idle runners and those with a backlog have to find each other."""
    return min(max(_FASTEST if is_dry else _SLOWEST, runners / _MOST_A_SECOND), lease / 4)


class Link:
    def __init__(self, server: Server, lease: float, devices: int, wanted: int) -> None:
        """Joins the build with so many devices, for a job that is stated to have `wanted`."""
        self.server = server
        self._lease = lease
        self.trouble = ""  # Why there will be no more news.
        self._identity = {"token": os.urandom(8).hex(), "devices": devices, "wanted": wanted}
        self._changed = threading.Condition()
        self._wish = Wish()
        self._parcels: list[Parcel] = []
        self._stop: tuple[str, list[int]] = ("", [])
        self._held: dict[int, str] = {}
        self._unread: list[News] = []
        self._turn = self._answered = 0
        self._is_due = self._leaves = False
        self.first = self._exchange()
        self._is_over = not self.first.runner
        threading.Thread(target=self._keep_exchanging, args=[self.first], daemon=True).start()

    @property
    def is_current(self) -> bool:
        """Whether the news that has been read answers all that was sent."""
        with self._changed:
            return not (self._parcels or self._unread or self._is_sending)

    def news(self) -> list[News]:
        with self._changed:
            unread, self._unread = self._unread, []
        return unread

    def wish(self, wish: Wish) -> None:
        with self._changed:
            # A wish that was made before a grant is read would bring another.
            if not any(news.grants for news in self._unread):
                newly_takes_serial = wish.takes_serial and not self._wish.takes_serial
                wants_more = wish.idle > self._wish.idle or wish.takes_all or newly_takes_serial
                self._wish = wish
                if wants_more:
                    self._exchange_soon()

    def send(self, parcel: Parcel) -> None:
        with self._changed:
            self._parcels.append(parcel)
            self._exchange_soon()

    def stop(self, reason: str, leases: list[int]) -> None:
        """Stop the whole build, unless one of these leases turns out to be lost."""
        with self._changed:
            self._stop = (escaped(reason), leases)
            self._exchange_soon()

    def wait(self) -> None:
        """Wait until the server has answered all that was sent and wished so far."""
        with self._changed:
            turn = self._turn + 1
            self._exchange_soon()
            self._changed.wait_for(lambda: self._answered >= turn or self._is_over)

    def leave(self) -> None:
        """Leave the build, and hand back all leases that are still held."""
        with self._changed:
            self._leaves = True
            self.wait()

    def _exchange_soon(self) -> None:
        self._is_due = True
        self._changed.notify_all()

    def _keep_exchanging(self, news: News) -> None:
        try:
            while not self._is_over:
                with self._changed:
                    pause = pause_between_exchanges(news.runners, not news.waiting, self._lease)
                    self._changed.wait_for(lambda: self._is_due, pause)
                news = self._exchange()
        except Exception as error:
            self.trouble = str(error) if isinstance(error, UsageError) else repr(error)
        with self._changed:
            self._is_over = True
            self._changed.notify_all()

    def _exchange(self) -> News:
        with self._changed:
            self._turn += 1
            self._is_due = False
            leaves = self._leaves
            parcels, self._parcels = self._parcels, []
            self._is_sending = bool(parcels)
            wish = self._wish
            stop, under = self._stop
        news = self.server.call(
            News,
            "exchange",
            **self._identity,
            turn=self._turn,
            wish=wish,
            held=list(self._held.items()),
            parcels=parcels,
            stop=stop,
            stop_under=under,
            leaves=leaves,
        )
        for lease in (*news.lost, *(p.lease for p in parcels if p.end is not End.NOT_YET)):
            self._held.pop(lease, None)
        self._held.update((grant.lease, grant.name) for grant in news.grants)
        with self._changed:
            if news.grants or wish.takes_all:
                self._wish = replace(self._wish, idle=0, takes_all=False)
            self._unread.append(news)
            self._answered = self._turn
            self._is_sending = False
            self._is_over = leaves
            self._changed.notify_all()
        return news
