"""Writes each named state's own value back, and lists those that this torch lacks.

Run it with the Python of any torch, to check the states against that version.
"""

import asyncio
import importlib
import sys
import warnings
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from testrunner.state.named.registry import BUILT_IN
from testrunner.state.named.torch_compiler import config_modules, config_state
from testrunner.state.values import ABSENT, same


def round_trip(state, module):
    value = state.read(module)
    if state.entry_name:
        entries = dict(value)
        if state.name in config_modules():  # It reads only the options that are off their defaults.
            entries = {**dict.fromkeys(module._config, ABSENT), **entries}
        for key, entry in entries.items():
            state.restore(module, key, entry)
    else:
        state.restore(module, value)
    assert same(state.read(module), value), f"{value!r} has become {state.read(module)!r}"


def main():
    warnings.simplefilter("ignore")
    for name in ("torch._inductor.config_comms", *(state.module for state in BUILT_IN)):
        with suppress(ImportError):
            importlib.import_module(name)
    asyncio.get_event_loop_policy()  # As any change of the loop does.
    states = {state.name: state for state in (*BUILT_IN, *map(config_state, config_modules()))}
    lacking, wrong = [], []
    for state in (state for state in states.values() if state.restore):
        try:
            module = sys.modules[state.module]
            state.read(module)
        except (KeyError, AttributeError, TypeError):
            lacking.append(state.name)
            continue
        if state.module in ("torch.cuda", "torch.xpu"):
            if not module.is_available():
                lacking.append(state.name)
                continue
            module.init()
        try:
            round_trip(state, module)
        except Exception as error:
            wrong.append(f"{state.name}: {error!r:.300}")
    print(f"torch {sys.modules['torch'].__version__}: {len(states)} states")
    print(f"{len(lacking)} are not there: {', '.join(lacking)}")
    print(f"{len(wrong)} go wrong", *wrong, sep="\n")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
