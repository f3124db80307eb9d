# On a timer: slow and periodic tests only. `--every daily` takes one interval.
schema: 1
frequencies: [periodic]
test_timeout: 3600
