# A suite that misbehaves. Each entry is a file: `fault` is the body of its middle test, which has a
# sound test before and after it; `top` goes above them. `outcome` is the middle test's, `others`
# that of the two around it, and `error` says whether the file as a whole has one.
segfault: {fault: "ctypes.string_at(0)", outcome: crashed}
abort: {fault: "os.abort()", outcome: crashed}
exit_zero: {fault: "os._exit(0)", outcome: crashed}
system_exit: {fault: "sys.exit(0)", outcome: failed}
keyboard_interrupt: {fault: "raise KeyboardInterrupt", outcome: crashed}
kills_itself: {fault: "os.kill(os.getpid(), signal.SIGKILL)", outcome: crashed}
terminates_itself: {fault: "os.kill(os.getpid(), signal.SIGTERM); time.sleep(9)", outcome: crashed}
kills_its_group: {fault: "os.killpg(0, signal.SIGKILL)", outcome: crashed}
stops_itself: {fault: "os.kill(os.getpid(), signal.SIGSTOP)", outcome: timeout}
ignores_signals:
  fault: "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); time.sleep(99)"
  outcome: timeout
# pytest's own capture breaks, so what becomes of these is open, as long as it is no pass.
closes_descriptors: {fault: "os.closerange(0, 1024); assert False", outcome: [failed, crashed]}
closes_stdout: {fault: "sys.stdout.close(); assert False", outcome: [failed, crashed]}
reads_stdin: {fault: "input()", outcome: failed}
reads_descriptor_0: {fault: "assert os.read(0, 1) == b''", outcome: passed}
leaves_a_daemon:
  fault: |
    command = [sys.executable, "-c", "import time; time.sleep(99)"]
    print(subprocess.Popen(command, start_new_session=True, env={}).pid, file=open(DAEMONS, "a"))
  outcome: passed
returns_twice: {fault: "child = os.fork(); child and os.waitpid(child, 0)", outcome: passed}
fails_after_its_child_passed: {fault: "assert not (os.fork() and os.wait())", outcome: failed}
deletes_its_directory:
  fault: "os.chdir(place := tempfile.mkdtemp()); os.rmdir(place); assert False"
  outcome: failed
patches_the_clock:
  fault: "time.time = time.monotonic = time.perf_counter = lambda: -1e9"
  outcome: passed
prints_invalid_bytes:
  fault: 'os.write(1, b"\xff\0\x1b[2J"); os.write(2, b"\xfe"); assert False, "\ud800\0"'
  outcome: failed
prints_without_end:
  fault: |
    for _ in range(int(os.environ["MEGABYTES"])): os.write(1, b"x" * 2**20)
    assert False
  outcome: failed
fails_in_class_teardown:
  top: |
    class TestTearDown(unittest.TestCase):
        @classmethod
        def tearDownClass(cls): raise RuntimeError
        def test_fault(self): pass
  outcome: failed
crashes_at_import: {top: "os.abort()", others: null, error: true}
exits_at_import: {top: "os._exit(0)", others: null, error: true}
hangs_at_import: {top: "time.sleep(99)", others: null, error: true}
