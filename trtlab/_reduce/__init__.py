"""Cutting out subgraphs, and shrinking a failing model."""
