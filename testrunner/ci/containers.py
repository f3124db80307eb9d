"""What a job's container needs from Docker."""

_DEVICES = {
    "cuda": "--gpus all",
    "rocm": "--device /dev/kfd --device /dev/dri --group-add video",
    "xpu": "--device /dev/dri",
}
# Docker gives 64 MB, on which DataLoader's workers and NCCL crash.
_SHARED_MEMORY = "--shm-size=2g"


def docker_options(device: str | None) -> str:
    return " ".join(filter(None, (_DEVICES.get(device or ""), _SHARED_MEMORY)))
