"""Which files a run covers, and what can be read from their source."""
