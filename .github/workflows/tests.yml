name: tests

on:
  pull_request: {}
  merge_group: {}
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - run: sudo apt-get update && sudo apt-get install -y redis-server libgtest-dev
      - run: .ci/run

  pythons:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.14"]
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "${{ matrix.python }}"}
      - run: make test-quick example

  # Workers start cold on these two.
  example:
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    defaults:
      run: {shell: bash}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.12"}
      - run: python -m pip install torch==2.13.0 ".[examples]"
      - run: python run_tests.py --config trunk --device cpu
      - run: python run_tests.py compare --config trunk --device cpu
      - run: python run_tests.py --config pull --device tinychip --device-count 1
