"""How a test is recognised under a new id."""

import random

import pytest

from testrunner.diff.moves import find_moves

pytestmark = pytest.mark.quick


def successors(gone, fresh, devices=()):
    found = find_moves(gone.split(), fresh.split(), devices).successors
    return {old: " ".join(new) for old, new in found.items()}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a.py::TestNN::test_x", "a.py::TestConv::test_x"),
        ("a.py::TestNN::test_x", "b.py::TestNN::test_x"),
        ("a.py::TestNN::test_x", "a.py::test_x"),
        ("a.py::test_x[1]", "b.py::test_x[1]"),
        ("a.py::test_x", "a.py::test_x[cpu] a.py::test_x[cuda]"),
        ("a.py::test_x[a::b]", "a.py::TestA::test_x[a::b]"),
        ("a.py::TestNN::test_x", "a.py::TestNNDeviceCPU::test_x_cpu"),
        ("a.py::TestNN::test_x", "a.py::TestNNCPU::test_x_cpu a.py::TestNNCUDA::test_x_cuda"),
        ("a.py::T::test_x", "a.py::TCPU::test_x_cpu_float32 a.py::TCPU::test_x_cpu_int8"),
        ("a.py::TestNN::test_cpu_x", "a.py::TestNNCPU::test_cpu_x_cpu"),
        ("a.py::TestNN::test_x_cuda", "a.py::TestNNDeviceCUDA::test_x_cuda"),
        ("a.py::TestNN::test_x", "a.py::TestNNPRIVATEUSE1::test_x_chip"),
        ("a.py::TestACPU::test_x_cpu_int8", "b.py::TestACPU::test_x_cpu_int8"),
        ("a.py::TestACPU::test_x_cpu", "a.py::TestA::test_x"),
    ],
)
def test_a_move(old, new):
    assert successors(old, new, ["chip"]) == {old: new}


@pytest.mark.parametrize(
    ("gone", "fresh"),
    [
        ("a.py::T::test_x", "a.py::T::test_y"),
        ("a.py::test_x[1]", "a.py::test_x[2]"),
        ("a.py::T::test_x", "a.py::T::test_x_cpu"),
        ("a.py::T::test_x", "a.py::TCPU::test_x_more_cpu"),
        ("a.py::TestA::test_x", "b.py::TestB::test_x"),
        ("a.py::A::test_x[1] a.py::A::test_x[2]", "b.py::B::test_x[1] b.py::B::test_x[2]"),
        ("a.py::TestA::test_x a.py::TestB::test_x", "a.py::TestC::test_x"),
        ("a.py::TestA::test_x", "a.py::TestB::test_x a.py::TestC::test_x"),
        ("a.py::test_x", "b.py::test_x c.py::test_x"),
        ("a.py::TestACUDA::test_x_cuda", "a.py::TestBCPU::test_x_cpu"),
        ("a.py::TestACUDA::test_x_cuda", "a.py::TestA::test_x"),
        ("a.py::TestACPU::test_x_cpu_int8", "a.py::TestBCPU::test_x_cpu_int16"),
        ("a.py::TestA::test_x a.py::TestB::test_x_cpu", "a.py::TestCCPU::test_x_cpu"),
    ],
)
def test_a_doubtful_match_is_none(gone, fresh):
    assert successors(gone, fresh) == {}


def test_two_tests_that_go_the_same_way_are_no_chance():
    found = successors("a.py::A::test_x a.py::A::test_y", "b.py::B::test_x b.py::B::test_y")
    assert found == {"a.py::A::test_x": "b.py::B::test_x", "a.py::A::test_y": "b.py::B::test_y"}


def test_a_common_name_goes_where_its_classmates_have_gone():
    gone = "a.py::A::test_x a.py::A::test_a a.py::B::test_x a.py::B::test_b"
    found = successors(gone, "a.py::C::test_x a.py::C::test_a a.py::D::test_b")
    assert found["a.py::A::test_x"] == "a.py::C::test_x" and "a.py::B::test_x" not in found


def test_classes_with_the_same_tests_are_told_apart_by_how_their_names_begin():
    gone = "a.py::TestA::test_x a.py::TestB::test_x"
    found = successors(gone, "a.py::TestBDeviceCPU::test_x_cpu a.py::TestADeviceCPU::test_x_cpu")
    assert found["a.py::TestA::test_x"] == "a.py::TestADeviceCPU::test_x_cpu"
    assert found["a.py::TestB::test_x"] == "a.py::TestBDeviceCPU::test_x_cpu"


@pytest.mark.parametrize("seed", range(50))
def test_a_dropped_test_never_takes_the_successor_of_a_namesake(seed):
    generator = random.Random(seed)
    files, owners = ("a.py", "b.py"), ("TestA", "TestB", "TestC")
    tests = [(f, c, f"test_{n}") for f in files for c in owners for n in range(6)]
    tests = generator.sample(tests, 20)
    gone = ["::".join(test) for test in tests]
    moves = {
        f"{file}::{owner}::{name}": f"{file}::{owner}DeviceCPU::{name}_cpu"
        for file, owner, name in generator.sample(tests, 15)
    }
    found = find_moves(gone, moves.values(), ()).successors
    assert found == {old: (new,) for old, new in moves.items()}
