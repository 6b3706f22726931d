"""Fitting and validating the weights that ship with the package."""
