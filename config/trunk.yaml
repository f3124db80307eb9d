# Gates a merge. It takes the place of the pull job on that commit, so it runs both tiers.
schema: 1
frequencies: [pull, trunk]
