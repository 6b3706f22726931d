"""Model adaptation: drift detection, active learning and champion/challenger retraining."""
