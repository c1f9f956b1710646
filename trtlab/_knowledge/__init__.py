"""Findings, the rules that explain errors, and log reading."""
