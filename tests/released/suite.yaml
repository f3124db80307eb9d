# The project on which each release wrote what is in the directory of its name.
testrunner.yaml: |
  schema: 1
  test_timeout: 60
  configs:
    nightly: {extends: trunk}
test_fine.py: |
  import os, pytest
  class TestFine:
      def test_passes(self): pass
      def test_skips(self): pytest.skip("not today")
  def test_leaks(): os.environ["LEFT"] = "1"
test_broken.py: |
  def test_fails(): assert 1 == 2
test_order.py: |
  import os
  SEEN = []
  def test_polluter(): SEEN.append(1)
  def test_between(): pass
  def test_victim():
      if SEEN: os._exit(3)
