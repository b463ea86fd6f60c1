"""Sweeps, their records and tables, and the analyses of the papers."""
