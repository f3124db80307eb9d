"""What runs where, and what each class should say about itself. No test is imported."""
