# In this checkout the runner runs the example suite. Its own tests are run with pytest.
schema: 1
root: examples
jobs: auto
coverage_source: [examples]

backends:
  tinychip:
    import: examples/tinychip.py
    visibility: TINYCHIP_VISIBLE_DEVICES
    keeps_order: true
    like: cuda
    expected_failures: examples/tinychip-failures.json

ci:
  install: python -m pip install torch==2.13.0 ".[examples]"
