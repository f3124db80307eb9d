# Everything, and every failure rather than the first.
schema: 1
frequencies: [pull, trunk, periodic]
test_timeout: 3600
keep_going: true
