"""Adversarial robustness of Tocsin's own models, on rows of features. It sends no traffic."""
