"""All that runs inside a test process. Imports none of the controller's packages."""
