"""`doctor`."""

import json
import os

from harness import PASSING
from standin import fake_torch

WRONG_CHIP = """
    import types, torch
    torch.chip = types.SimpleNamespace(is_available=lambda: True, device_count=lambda: 1)
    torch.Tensor.to = lambda tensor, device: tensor * 0
"""


def findings(project, *words, code):
    found = json.loads(project.run("doctor", "--json", *words).expect(code).stdout)["findings"]
    assert all(bool(finding["advice"]) is (finding["level"] != "ok") for finding in found)
    return {finding["subject"]: finding for finding in found if finding["level"] != "ok"}


def test_a_sound_machine_with_warnings(project):
    project.write(
        {
            "testrunner.yaml": "test_times: times.json",
            "times.json": '{"test_gone": 1}',
            "site/threaded.py": "import threading, time\n"
            "threading.Thread(target=time.sleep, args=[9], daemon=True).start()",
        },
        test_a=f"import threaded\n{PASSING}",
    )
    project.variables["PYTHONPATH"] = str(project.path / "site")
    os.utime(project.path / "times.json", (0, 0))
    run = project.run("doctor").expect(0)
    for text in (
        "cpu:0: it computes",
        "days old",
        "they cover 0 of 1 file",
        "files share a process: a thread is running",
    ):
        assert text in run.stdout
    assert "forking" in findings(project, "--strict", code=1)


def test_a_device_that_is_absent_or_computes_wrongly(project):
    project.write(
        {"testrunner.yaml": "backends: {chip: {import: chip.py}}"}, chip=WRONG_CHIP, test_a=PASSING
    )
    assert "came out as" in findings(project, "--device", "chip", code=1)["chip:0"]["text"]
    project.variables["PYTHONPATH"] = str(project.write(fake_torch()).path / "site")
    assert "sees none" in findings(project, "--device", "cuda", code=1)["cuda"]["text"]


def test_a_broken_config_or_import_and_little_memory(project):
    project.write({"testrunner.yaml": "jobz: 2"}, test_a="import nonesuch")
    assert "testrunner.yaml:1" in findings(project, code=1)["config"]["text"]
    project.write({"testrunner.yaml": "memory_limit: 10M"})
    found = findings(project, code=1)
    assert "nonesuch" in found["imports"]["text"] and found["memory"]["level"] == "problem"
