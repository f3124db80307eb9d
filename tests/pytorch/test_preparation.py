"""What compiler files pay once for a run, on the real torch. Each still has a cold result."""

import json

import pytest

INDUCTOR = "torch._inductor.compile_fx"
OPINFO_TABLES = "torch.testing._internal.common_methods_invocations"
NAMES = [f"test_{letter}" for letter in "abcdef"]

# A module that a worker has without executing its file was preloaded.
DESCRIBES_ITSELF = """
import json, os, sys
executed = []
sys.addaudithook(lambda event, args: event == "exec" and executed.append(args[0].co_filename))
import torch, torch._dynamo
{first}
{imports}
def test_it():
    module = sys.modules.get("{module}")
    facts = {{"is preloaded": bool(module) and module.__file__ not in executed, "seen": {seen}}}
    json.dump(facts, open(os.path.basename(__file__) + ".json", "w"))
if __name__ == "__main__":
    import pytest
    pytest.main([__file__])
"""
PROBES = """
import json, os, sys
started = []
sys.addaudithook(lambda event, args: event == "subprocess.Popen" and started.append(str(args[1])))
import torch
{first}
{imports}
def test_it():
    {in_test}
    from torch._inductor import cpu_vec_isa
    assert cpu_vec_isa.VecISA.check_build.__module__ == cpu_vec_isa.__name__
    try:
        found = list(map(str, cpu_vec_isa.valid_vec_isa_list()))
    except Exception as error:
        found = type(error).__name__
    facts = {{"probes": sum("LoadLibrary" in command for command in started), "found": found}}
    json.dump(facts, open(os.path.basename(__file__) + ".json", "w"))
if __name__ == "__main__":
    import pytest
    pytest.main([__file__])
"""


@pytest.fixture
def checkout(project):
    return project.write(pytest_shard_custom="")


def describing(module, first="", imports=None, seen="None"):
    imports = f"import {module}" if imports is None else imports
    return DESCRIBES_ITSELF.format(module=module, first=first, imports=imports, seen=seen)


def facts(project, names):
    return [json.loads(project.read(f"{name}.py.json")) for name in names]


def test_a_file_that_imported_inductor_gets_it_preloaded_unless_it_would_be_another(checkout):
    checkout.write(**dict.fromkeys(NAMES, describing(INDUCTOR))).run().expect(0)
    assert not any(each["is preloaded"] for each in facts(checkout, NAMES))

    has_operator = "hasattr(torch.ops.prims, 'inductor_seed')"
    checkout.write(
        test_a=describing(
            INDUCTOR, "seen = 'torch._inductor.lowering' in sys.modules", seen="seen"
        ),
        test_b=describing(INDUCTOR, "import torch._inductor.lowering; torch._inductor.graph = 1"),
        test_c=describing(INDUCTOR, "import torch._inductor.config as c; c.max_autotune = True"),
        test_d=describing(INDUCTOR, "os.environ['TORCHINDUCTOR_ANYTHING'] = '1'"),
        test_e=describing(INDUCTOR, imports="", seen=has_operator),
        test_f=describing(INDUCTOR, f"assert not {has_operator}", seen=has_operator),
    )
    run = checkout.run().expect(0)
    assert len(run.by_id) == len(NAMES) and "note:" not in run.text
    assert [tuple(each.values()) for each in facts(checkout, NAMES)] == [
        (True, False),
        (True, None),
        (False, None),
        (False, None),
        (False, False),
        (False, True),
    ]


def test_the_opinfo_tables_are_preloaded_where_the_harness_reads_its_arguments_later(checkout):
    seen = "torch.backends.flags_frozen()"
    checkout.write(**dict.fromkeys(NAMES[:4], describing(OPINFO_TABLES, seen=seen))).run().expect(0)
    checkout.write(
        test_b=describing(OPINFO_TABLES, "torch.set_default_dtype(torch.double)", seen=seen),
        test_c=describing(OPINFO_TABLES, "torch.backends.mkldnn.enabled = True", seen=seen),
    )
    checkout.run().expect(0)
    found = facts(checkout, NAMES[:4])
    assert [each["is preloaded"] for each in found] == [True, False, False, True]
    assert all(each["seen"] for each in found)


@pytest.mark.needs_compiler
def test_vector_instructions_are_probed_once_for_files_that_have_the_same_compiler(checkout):
    def probing(first="", imports="import torch.testing._internal.inductor_utils", in_test=""):
        return PROBES.format(first=first, imports=imports, in_test=in_test)

    config = "import torch._inductor.config as config; "
    checkout.write(
        test_a=probing(),
        test_b=probing(),
        test_c=probing(),
        test_d=probing(imports="", in_test=f"import {INDUCTOR}"),
        test_e=probing(f"{config}config.cpp.vec_isa_ok = False"),
        test_f=probing(f"{config}config.cpp.cxx = ('no-such-compiler',)"),
    )
    checkout.run("-j", 1).expect(0)
    *usual, turned_off, without_compiler = facts(checkout, NAMES)
    checkout.run("--no-fork", "test_a.py").expect(0)
    (cold,) = facts(checkout, NAMES[:1])
    assert [each["found"] for each in usual] == [cold["found"]] * 4
    assert sum(each["probes"] > 0 for each in usual) <= 2, "a failure is tried twice"
    assert turned_off["found"] == []
    assert without_compiler["found"] == "InvalidCxxCompiler" or not cold["probes"]
