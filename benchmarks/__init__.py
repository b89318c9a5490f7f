"""Measurements of accuracy and speed. Run them from the checkout, on an idle machine."""
