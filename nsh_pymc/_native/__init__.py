"""Compiling, the C signature, small linear algebra and threads."""
