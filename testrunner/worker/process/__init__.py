"""The life of a test process: how it starts, forks, talks to the controller and exits."""
