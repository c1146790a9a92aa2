"""Masked, relation-aware attention across time slices."""
