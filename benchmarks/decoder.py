"""The gradient decoder's cost at n = 10, its intervals' coverage, and its time to a given error.

    uv run --group benchmark python -m benchmarks.decoder POSTERIORDB_FOLDER [--seeds 3]

Each run is 4 x 5,000 draws on one core. Costs are over that of ten independent draws, and are means over the
elements and the seeds. A reference's own error would hide the decoder's, so the moments come from a long run
of ours with the plain average, corrected by its own decoder; `gap` is their largest distance from posteriordb's
reference draws, in standard errors, where it has some.
"""
