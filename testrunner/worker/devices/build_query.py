"""Describes the installed torch."""

import json
import os
from importlib import import_module

from testrunner.protocol.places import ANSWER
from testrunner.worker.devices import visibility


def main() -> None:
    torch = import_module("torch")
    distributed = torch.distributed.is_available()
    backends = ("mpi", "nccl", "gloo", "ucc") if distributed else ()
    answer = {
        "directory": os.path.dirname(torch.__file__ or ""),
        "cuda": torch.version.cuda is not None,
        "hip": torch.version.hip is not None,
        "xpu": getattr(torch.version, "xpu", None) is not None,
        "distributed": distributed,
        "lapack": bool(torch._C.has_lapack),
        "backends": [b for b in backends if getattr(torch.distributed, f"is_{b}_available")()],
    }
    visibility.settle(None, "cuda", is_rocm=bool(answer["hip"]))
    if torch.cuda.is_available():
        card = torch.cuda.get_device_properties(0)
        answer["gpus"] = torch.cuda.device_count()
        answer["capability"] = card.major * 10 + card.minor
        answer["memory"] = card.total_memory
        answer["architecture"] = getattr(card, "gcnArchName", "")
    print(ANSWER + json.dumps(answer))
