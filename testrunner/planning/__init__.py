"""Plans a job: estimates durations, cuts files into units and packs those into shards."""
