"""Puts files back after the tests of a search have changed them, and loses none in doing so."""
