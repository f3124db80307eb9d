"""A retry runs under the limits and the coverage of the first attempt, and holds up no timeout."""

from harness import wait_until

WAITS = """
    import os, time
    def wait_for(name):
        while not os.path.exists(name): time.sleep(0.02)
"""


def test_the_memory_limit_holds_in_a_retry(project):
    project.write(test_a="import time\ndef test_big():\n    block = b'x' * 2**29; time.sleep(30)")
    run = project.run("--memory-limit", "200M").expect(1)
    assert (run.outcomes, run.verdicts) == ({"test_big": "crashed"}, {"test_big": "consistent"})


def test_a_retry_is_traced_and_adds_no_lines_to_the_coverage(project):
    project.write(
        product="def first(): return 1\ndef again():\n    return 2",
        test_a="""
            import os, sys, product
            def test_untraced():
                product.again() if os.path.exists("../ran") else open("../ran", "w").close()
                assert not sys.gettrace()
                assert not (hasattr(sys, "monitoring") and sys.monitoring.get_tool(1))
        """,
    )
    run = project.run("--coverage-source", "product").expect(1)
    assert run.verdicts == {"test_untraced": "consistent"}
    assert run.results["coverage"] == 66.67


def test_a_test_times_out_while_another_is_retried(project, tmp_path):
    signals = {"SIGNALS": str(tmp_path)}
    project.write(
        signals=WAITS + "    SLOW, FAILED = (os.path.join(os.environ['SIGNALS'], n) for n in 'ab')",
        test_flaky="""
            import os, time
            from signals import FAILED, SLOW, wait_for
            wait_for(SLOW)
            def test_flaky():
                if not os.path.exists(FAILED):
                    assert not open(FAILED, "w")
                time.sleep(1)
        """,
        test_slow="""
            import time
            from signals import SLOW
            def test_slow(): open(SLOW, "w"); time.sleep(4)
        """,
    )
    run = project.run("-j", 2, "--maxfail", 1, "--test-timeout", 2, "--budget", 8, **signals)
    assert run.expect(1).outcomes["test_slow"] == "timeout"


def test_a_test_times_out_while_nobody_reads_the_console(project):
    project.write(
        test_a=f"""
            import pytest, time
            @pytest.mark.parametrize("n", range(100))
            def test_fills_the_pipe{"_" * 2000}(n): pass
            def test_slow(): time.sleep(2); open("ended", "w")
        """
    )
    process = project.start("-v", "--test-timeout", 1, "--no-retry")
    wait_until((project.path / "ended").exists)
    assert project.finish(process).expect(1).outcomes["test_slow"] == "timeout"


def test_a_test_that_another_file_has_disturbed_is_judged_again_whatever_its_source_says(project):
    holder = """
        import os, pathlib, time
        def test_holder():
            os.mkdir("../held"); os.mkdir("../begun")
            events = pathlib.Path("../report/events.jsonl")
            while "TestJudged" not in events.read_text(): time.sleep(0.02)
            os.rmdir("../held")
    """
    victim = """
        import os
        def test_victim():
            while not os.path.exists("../begun"): pass
            assert not os.path.exists("../held")
    """
    run = project.write(test_a=holder, test_b=victim).run("-j2", "--on-flaky", "warn")
    assert run.expect(0).verdicts == {"test_victim": "flaky"}
