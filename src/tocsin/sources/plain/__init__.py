"""Plain tables for training and scoring, whose rows are not flows."""
