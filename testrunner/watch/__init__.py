"""`watch`: runs the affected tests after each save."""
