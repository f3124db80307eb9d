# Every pull request.
schema: 1
frequencies: [pull]
