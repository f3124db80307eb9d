"""Where pytest's scopes meet the tracker of global state, and the random generators."""
