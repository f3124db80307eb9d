"""What a job's container needs from Docker."""

_DEVICES = {
    "cuda": "--gpus all",
    "rocm": "--device /dev/kfd --device /dev/dri --group-add video",
    "xpu": "--device /dev/dri",
}
_NODES = {"rocm": "/dev/kfd /dev/dri/*", "xpu": "/dev/dri/*"}
# Docker gives 64 MB, on which DataLoader's workers and NCCL crash.
_SHARED_MEMORY = "--shm-size=2g"


def docker_options(device: str | None) -> str:
    if options := _DEVICES.get(device or ""):
        return f"{options} {_SHARED_MEMORY}"
    return _SHARED_MEMORY


def group_options(device: str | None) -> str:
    """A command that prints the further options for a user other than root, or "" if none.

    The groups that own the devices have numbers of the host's, which the image does not know.
    """
    nodes = _NODES.get(device or "")
    return f"stat -c '--group-add %g' {nodes} 2>/dev/null | sort -u | xargs" if nodes else ""
