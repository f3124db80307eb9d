"""The frozen values that planning, execution, workers and reports share."""
