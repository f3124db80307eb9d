"""One pytest session: its start, the workers that it forks, and its end."""
