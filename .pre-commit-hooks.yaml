- id: testrunner-lint
  name: global state in tests
  description: Finds changes to global state that nothing puts back.
  entry: run-tests lint
  # The project's own environment has the runner; one of pre-commit's would download torch.
  language: system
  files: (^|/)(test_[^/]*|[^/]*_test|conftest)\.py$
  require_serial: true
