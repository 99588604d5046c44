"""One file per study: settings to Dataset, and Dataset to figure and tables."""
