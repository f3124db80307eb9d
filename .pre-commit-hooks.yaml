- id: testrunner-lint
  name: global state in tests
  description: Finds changes to global state that nothing puts back.
  entry: run-tests lint
  # The project's own environment has the runner, in the version that runs its tests.
  language: system
  files: (^|/)(test_[^/]*|[^/]*_test|conftest)\.py$
  require_serial: true
