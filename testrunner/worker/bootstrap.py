"""The script that every process of a run starts from: `bootstrap.py MODULE ARGUMENT...`.

It is a file since the frame of `python -c` has no source, which a test of stack traces would see.
"""

import gc
import os
import sys


def _detach() -> None:
    """Detaches this process from the terminal and its Ctrl-C.

    `os.setsid` would do that too, but a session's leader may not call `os.setpgrp`.
    """
    os.setpgid(0, 0)
    try:
        terminal = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return
    import fcntl
    import termios

    fcntl.ioctl(terminal, termios.TIOCNOTTY)
    os.close(terminal)


if __name__ == "__main__":
    # Python put this directory first, where its modules would shadow the user's.
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    # The runner's hash seed is for this process alone: a test may compare two of its children.
    if users_hash_seed := os.environ.pop("TESTRUNNER_USERS_HASH_SEED", ""):
        os.environ["PYTHONHASHSEED"] = users_hash_seed
    else:
        del os.environ["PYTHONHASHSEED"]
    if os.environ.pop("TESTRUNNER_DETACH", ""):
        _detach()
    # What these imports make stays to the end, so the garbage collector need not look at it.
    gc.disable()
    module = __import__(f"testrunner.worker.{sys.argv.pop(1)}", fromlist=["main"])
    gc.freeze()
    gc.enable()
    module.main()
