"""Foot placement on terrain."""
