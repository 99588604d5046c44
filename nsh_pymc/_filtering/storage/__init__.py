"""What leaves the filter.

Read `results` first, which labels its histories. `saved` packs a filter and rebuilds it from any format,
`files` writes and reads what was packed, and `signature` checks a model that is given with a file.
"""
