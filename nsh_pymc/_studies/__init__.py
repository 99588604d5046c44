"""One file per study: settings to Dataset, and Dataset to figure and tables.

Each reproduces a part of the papers, or runs an analysis on a user's files. `occlusion` is the shortest, and
shows the four names that the workflow reads. Files whose names begin with an underscore are shared parts.
"""
