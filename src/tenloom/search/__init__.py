"""Tuning: spaces of programs, strategies that search them, isolated and checked measurement, and records."""
