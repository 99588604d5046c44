"""Neural populations, circuits that sample, and analyses of decisions."""
