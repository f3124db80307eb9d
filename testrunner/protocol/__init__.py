"""What the controller tells workers and fork servers, and what they answer.

Both ends are always the same version of the runner, so none of this is a stored format.
"""
