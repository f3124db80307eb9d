# In this checkout the runner runs the example suite. Its own tests are run with pytest.
schema: 1
root: examples
