"""Accuracy from test points: their sampling, the estimates, and the comparison of two models."""
