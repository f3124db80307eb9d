import itertools
import random

import pytest

from testrunner import Frequency, Hardware, MetadataError, classify
from testrunner.metadata import parse_frequency, parse_hardware
from testrunner.selection import PERIODIC, Job, Traits, decide, parse_kind

pytestmark = pytest.mark.quick

# Whether a class runs on cpu, on one card, and on several.
TABLE = {
    "generic": (True, False, False),
    "device-generic": (True, True, True),
    "device-specific:cuda": (False, True, True),
    "device-specific:cpu": (True, False, False),
    "device-specific:xpu,cuda": (False, True, True),
    "multi-device-generic": (False, False, True),
    "multi-device-specific:cuda": (False, False, True),
    "multi-device-specific:xpu": (False, False, False),
    None: (True, True, True),
}


def runs(job, traits):
    return decide(job, traits).left_out is None


@pytest.mark.parametrize("hardware", TABLE)
def test_what_each_machine_runs(hardware):
    traits = Traits(hardware and parse_hardware(hardware))
    jobs = (Job(device="cpu"), Job(device="cuda"), Job(device="cuda", device_count=4))
    assert tuple(runs(job, traits) for job in jobs) == TABLE[hardware]
    assert runs(Job(), traits)


def test_min_devices():
    traits = Traits(parse_hardware("multi-device-generic"), min_devices=4)
    counts = [n for n in range(1, 7) if runs(Job(device="cuda", device_count=n), traits)]
    assert counts == [4, 5, 6]


def test_a_ci_matrix_runs_every_test_once_on_each_kind_of_device_it_is_for():
    generator = random.Random(1)
    single = ("generic", "device-generic", "device-specific", "unclassified")
    multi = ("multi-device-generic", "multi-device-specific")
    tiers = [(Frequency.PULL, Frequency.TRUNK), *((interval,) for interval in PERIODIC)]
    for _ in range(500):
        hardware = generator.choice(list(TABLE))
        variant = generator.choice([None, "cpu", "cuda"]) if hardware == "device-generic" else None
        frequency = generator.choice(list(Frequency))
        traits = Traits(hardware and parse_hardware(hardware), frequency, variant=variant)
        machines = {"cpu": [(1, ())], "cuda": [(1, single), (8, multi)]}
        for device, expected in (("cpu", TABLE[hardware][0]), ("cuda", TABLE[hardware][2])):
            jobs = itertools.product(machines[device], tiers)
            times = sum(
                runs(Job(None, device, n, tier, kinds), traits) for (n, kinds), tier in jobs
            )
            assert times == (expected and variant in (None, device)), (traits, device)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Device Generic", "device-generic"),
        (" DEVICE_GENERIC ", "device-generic"),
        ("Multi Device Specific: CUDA, xpu", "multi-device-specific:cuda,xpu"),
        ("device_specific:my_chip", "device-specific:my_chip"),
        (Hardware.GENERIC, "generic"),
    ],
)
def test_hardware_spellings(written, meant):
    assert str(parse_hardware(written)) == meant


@pytest.mark.parametrize(
    ("written", "meant"),
    [("Trunk", "trunk"), ("periodic", "periodic:daily"), ("PERIODIC: 4H", "periodic:4h")],
)
def test_frequency_spellings(written, meant):
    assert parse_frequency(written) == meant


def test_kinds_need_no_device():
    assert parse_kind("Device_Specific") == "device-specific"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"hardware": "device-generik"}, "did you mean 'device-generic'"),
        ({"hardware": "devise-specific:xpu"}, "did you mean 'device-specific:xpu'"),
        ({"hardware": "device-specific"}, "must name its devices"),
        ({"hardware": 3}, "unknown hardware 3"),
        ({"frequency": "periodic:dayly"}, "did you mean 'periodic:daily'"),
        ({"min_devices": 0}, "1 or more"),
        ({"min_devices": True}, "whole number"),
        ({"hardware": int}, "needs arguments"),
    ],
)
def test_classify_rejects(arguments, message):
    with pytest.raises(MetadataError, match=message):
        classify(**arguments)


def test_classify_sets_only_what_it_is_given():
    @classify(hardware="Multi Device Generic", min_devices=4)
    class Base:
        ci_frequency = "trunk"

    @classify(frequency=Frequency.PERIODIC_WEEKLY)
    class Derived(Base):
        pass

    assert (Base.ci_hardware, Base.ci_frequency) == ("multi-device-generic", "trunk")
    assert (Derived.ci_min_devices, Derived.ci_frequency) == (4, "periodic:weekly")
