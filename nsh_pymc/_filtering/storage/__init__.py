"""What leaves the filter.

Read `results` first, which labels its histories. `saved` pickles the filter, and reads every older format.
"""
