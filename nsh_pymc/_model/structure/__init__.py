"""The hierarchy of location-scale effects in a model's graph.

A transport is exact whatever is read here. A misreading can only make it a poor one, which its fit rejects.
"""
