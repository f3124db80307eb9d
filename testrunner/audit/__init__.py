"""The audit: which jobs run each test class, and what label it should have. It imports no test."""
