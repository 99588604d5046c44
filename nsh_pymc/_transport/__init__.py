"""Maps from white coordinates to a model's, one layer a file, each with the way in which it is fitted."""
