"""Waiting for saves."""

from contextlib import closing
from threading import Thread

from testrunner.support.source.repository import Repository
from testrunner.watch.saves import Saves


def test_a_wait_ends_even_if_its_time_is_up_as_it_begins(tmp_path):
    """As on a busy machine. While it lasts, keys and Ctrl-C go unheard."""
    taken = []
    with closing(Saves(Repository(tmp_path))) as saves:
        waiting = Thread(target=lambda: taken.append(saves.take(timeout=1e-9)), daemon=True)
        waiting.start()
        waiting.join(30)
    assert taken == [set()]
