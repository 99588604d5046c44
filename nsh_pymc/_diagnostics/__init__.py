"""Measurements that read results only."""
