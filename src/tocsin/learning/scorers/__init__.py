"""Inference: fitted models as plain arrays, and the arithmetic that turns rows into scores.

Opening a model imports every module here, so none may import a training library.
"""
