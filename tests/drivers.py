"""What this machine lacks, as `sitecustomize` modules. Put `driver` on PYTHONPATH."""

# A CUDA or ROCm driver under the CPU build of torch, whose own Python code stays as it is.
CARDS = """
    import importlib.machinery, os, sys, types

    BOARD = int(os.environ.get("DRIVER_CARDS", 1))
    IS_ROCM = "DRIVER_ROCM" in os.environ
    context = types.SimpleNamespace(owner=None, is_dead=False)

    def visible():
        cards = list(range(BOARD))
        hip = "HIP" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA"
        for prefix in ("ROCR", hip) if IS_ROCM else ("CUDA",):
            if (listed := os.environ.get(f"{prefix}_VISIBLE_DEVICES")) is not None:
                cards = [cards[int(number)] for number in listed.split(",") if number]
        # Until CUDA has started, torch counts the physical cards.
        return cards[:1] if context.owner and "DRIVER_MIG" in os.environ else cards

    def plug_in(torch):
        cuda, gib = torch.cuda, 8 * 2**30

        def init():
            context.owner = os.getpid()
            cuda.default_generators = tuple(torch.Generator() for _ in visible())
            [generator.seed() for generator in cuda.default_generators]

        def synchronize(device=None):
            cuda._lazy_init()
            if context.is_dead:
                raise RuntimeError("CUDA error: device-side assert triggered")

        card = types.SimpleNamespace(
            name="Paper 100", major=9, minor=0, total_memory=gib, multi_processor_count=4,
            gcnArchName="",
        )
        for module in (cuda, cuda.random):
            module.device_count, module.current_device = lambda: len(visible()), lambda: 0
        vars(cuda).update(
            _cudart=True,
            _is_compiled=bool,
            _is_in_bad_fork=lambda: context.owner not in (None, os.getpid()),
            _raw_device_uuid_nvml=lambda: [f"GPU-paper{n}" for n in range(BOARD)],
            _raw_device_uuid_amdsmi=lambda: [f"paper{n}" for n in range(BOARD)],
            is_available=lambda: bool(visible()),
            get_device_properties=lambda device=0: card,
            mem_get_info=lambda device=0: (gib, gib),
            memory_stats=lambda device=None: {},  # Nothing can be allocated on it.
            set_device=lambda device: None,
            synchronize=synchronize,
        )
        del cuda._queued_calls[:]
        torch._C._cuda_init, torch._C._cuda_getDeviceCount = init, cuda.device_count
        torch._C._cuda_setMemoryFraction = lambda share, device: None
        setattr(torch.version, "hip" if IS_ROCM else "cuda", "7.0")

    class Finder:
        def find_spec(self, name, path=None, target=None):
            if name == "torch":
                spec = importlib.machinery.PathFinder.find_spec(name)
                load = spec.loader.exec_module
                spec.loader.exec_module = lambda module: load(module) or plug_in(module)
                return spec

    sys.meta_path.insert(0, Finder())
"""

# As much of Windows as libraries that were built for Linux can bear.
NO_POSIX = """
    import faulthandler, os, select, signal, sys
    import asyncio, multiprocessing.connection, subprocess  # They look at what is taken away.

    import psutil, types
    psutil.signal = types.SimpleNamespace(**vars(signal))  # On Windows it has another way to kill.
    sys.modules["fcntl"] = None
    import selectors
    selectors.DefaultSelector = selectors.SelectSelector
    WINDOWS = ("SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM", "SIG_DFL", "SIG_IGN")
    for module, names in (
        (os, "fork forkpty killpg setsid getsid setpgid getpgid wait4".split()),
        (select, [name for name in dir(select) if "poll" in name.lower()]),
        (faulthandler, ["register", "unregister"]),
        (signal, [name for name in dir(signal) if name[:3] == "SIG" and name not in WINDOWS]),
    ):
        for name in names:
            delattr(module, name)
"""


def install(project, driver, **variables):
    project.variables.update(PYTHONPATH=str(project.path / "driver"), **variables)
    return project.write({"driver/sitecustomize.py": driver})
