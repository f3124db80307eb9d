"""Prints a `--help` that fits on one screen. `--help-all` has the rest."""

import argparse
from typing import Any

_OVERVIEW = """\
usage: {program} [command] [options] [PATH or TEST_ID ...] [-- pytest's]

Runs a pytest or unittest suite, each file in its own process.

  {program} tests/test_a.py -k fast        as in pytest
  {program} --config trunk --device cuda   a CI job
  {program} watch                          after each save, what it affects
  {program} compare                        is it safe to switch from pytest?
  {program} repro REPORT_DIR               a shard again, as CI ran it
  {program} bisect TEST_ID                 which test makes this one fail?

  --config NAME     pull, trunk, periodic, release, or your own
  --device D        cpu, cuda, rocm, xpu, mps, or your backend
  -k EXPR, -x, -v   as in pytest, which also gets the options that are not ours
  -i NAME...        only these files, as in nn/test_dropout
  --changed, --lf   only what uncommitted changes affect; what failed last time
  --shard I N       shard I of N
  -j N, -j auto     workers at a time (default: 1; auto in a PyTorch checkout)
  --report-dir DIR  default: a new directory under .testrunner/reports

More commands, each with its own --help:
  {commands}
--help-all has every option, those of PyTorch's run_test.py too.
"""
_SHOWN = ("watch", "compare", "repro", "bisect")
_EVERYDAY = (
    "--config", "--device", "--root", "-i", "-k", "-j", "--changed", "--report-dir", "--budget",
)  # fmt: skip


def overview(program: str, commands: tuple[str, ...]) -> str:
    others = " ".join(name for name in commands if name not in _SHOWN)
    return _OVERVIEW.format(program=program, commands=others)


class ShortHelp(argparse.Action):
    """Prints `const`, or else the parser's help without the rarer options."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        for group in parser._action_groups[2:]:
            for action in group._group_actions:
                if set(action.option_strings).isdisjoint(_EVERYDAY):
                    action.help = argparse.SUPPRESS
        print(self.const or parser.format_help(), end="")
        parser.exit()
