# Any pytest or unittest suite.
schema: 1
keep_going: true
