"""Mixed message passing: many candidate operations in one pass."""
