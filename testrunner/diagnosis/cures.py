"""The setting that would spare a victim, as checked by a run."""

from contextlib import suppress
from dataclasses import replace

from testrunner.diagnosis.causes import setting
from testrunner.diagnosis.probes.prober import Prober
from testrunner.diagnosis.probes.victim_lab import trial_apart
from testrunner.diagnosis.trials import Mode, Stopped, is_import
from testrunner.model.verdicts import Diagnosis, Tier, Verdict
from testrunner.protocol.to_worker import Probe

_ALREADY = "reset puts this back in an ordinary run, with no setting"


def cure_by_reset(prober: Prober, found: Diagnosis, victim: str) -> str:
    """Advise on how reset can spare the victim. The text is empty if that does not help."""
    rules = prober.setup.template

    def passes_with(listed: tuple[str, ...]) -> bool:
        setup = prober.setup.assigning(
            reset=True, listed_state=(*rules.separation.listed_state, *listed)
        )
        runner = replace(prober, setup=setup)
        probe = Probe(victim, rules.timeout)
        return trial_apart(runner, prober.reader, (*found.order, victim), Mode.AS_RUN, probe).passed

    may_be_reset = any(x.tier is Tier.NAMED or x.is_patch for x in found.changes)
    is_in_reach = found.is_proved and not any(map(is_import, found.culprits))
    if found.verdict is Verdict.ORDER_DEPENDENT and is_in_reach:
        with suppress(Stopped):
            if not found.reset and may_be_reset and passes_with(()):
                return _ALREADY
            if passes_with(found.state):
                return setting("restore_state", found.state)
    return ""
