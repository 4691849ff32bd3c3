"""Emissions under a seeded schedule of faults, checked from outside. See docs/faults.md."""
