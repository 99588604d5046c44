"""The only code that reads PyMC graphs or touches private PyMC and PyTensor names."""
