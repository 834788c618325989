"""Importers, one for each model format."""
