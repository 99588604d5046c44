"""Closed forms for chains of n draws."""
