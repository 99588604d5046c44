"""The gradient decoder: control variates from Stein's identity, fitted once and then frozen."""
