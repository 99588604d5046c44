"""The online filter: its belief, the two ways of updating it, learning, smoothing and storage."""
