from dataclasses import field, replace

import pytest

from testrunner.support.records import frozen

pytestmark = pytest.mark.quick


@frozen
class Server:
    host: str
    password: str = field(default="", repr=False)
    attempts: int = field(default=0, compare=False)


@frozen
class Replica(Server):
    port: int = 0


def test_records_of_one_class_are_equal_by_their_compared_fields():
    server = Server("a", "secret")
    assert len({server, replace(server, attempts=1)}) == 1
    assert server != replace(server, password="other")
    assert server != Replica("a", "secret") != Replica("a", "secret", port=1)


def test_the_text_of_a_record_leaves_out_what_is_hidden():
    assert repr(Replica("a", "secret")) == "Replica(host='a', attempts=0, port=0)"
