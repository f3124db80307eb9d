"""A process of the runner's: how it starts, forks, talks to the controller and ends."""
