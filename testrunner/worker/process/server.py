"""The fork server: import once, then fork a worker for each request."""

import gc
import os
import socket
import sys

from testrunner.protocol import places, with_server
from testrunner.state.named import registry, torch_compiler
from testrunner.state.objects import namespaces
from testrunner.state.owners import file_of
from testrunner.support.codec import from_json
from testrunner.support.source.ownership import package_directories
from testrunner.worker.process import fork_safety, measuring
from testrunner.worker.process.forking import Server
from testrunner.worker.process.preload import Preloaded
from testrunner.worker.process.quick_exit import QuickExit
from testrunner.worker.process.warm_pytest import WarmPytest
from testrunner.worker.session.main import Inheritance, work


def main() -> None:
    """Serve until the controller hangs up. Only a forked worker returns, to exit normally."""
    quick_exit = QuickExit()
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    server = Server(connection, quick_exit.clean_up_server)
    warmup = from_json(with_server.Warmup, server.next_line())
    gc.disable()
    gc.freeze()  # pytest's rehearsal ends with a garbage collection, which would visit all imports.
    try:
        measuring.start(warmup.measuring)
        inheritance = Inheritance(
            WarmPytest(warmup.pytest_args), Preloaded(warmup.layers), quick_exit
        )
        registry.entry_points()
        namespaces.watch_loaded_modules()
        torch_compiler.read_defaults()
        obstacle = fork_safety.obstacle()
    except Exception as error:
        obstacle = f"its imports failed ({type(error).__name__}: {error})"
    if obstacle:
        server.reply(with_server.Refused(obstacle))
        server.quit()
    quick_exit.note_inheritance()
    files = _sources() if warmup.is_kept else ()
    inheritance.preloaded.hide()
    # A collection in a worker would write to, and so copy, the pages of all these objects.
    gc.freeze()
    gc.enable()
    server.reply(with_server.Ready(files))
    request = server.fork_on_request()
    log = os.open(request.log, os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    quick_exit.arm()
    work(places.Workplace(request.workplace), inheritance)


def _sources() -> tuple[str, ...]:
    """Return the files whose change makes this server out of date.

    They include the directories of installed packages, which change when a plugin is added.
    """
    modules = filter(None, map(file_of, list(sys.modules.values())))
    return tuple(filter(os.path.exists, {*modules, *package_directories()}))
