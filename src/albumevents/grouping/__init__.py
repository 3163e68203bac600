"""Assign photos to albums by directory, capture time and corrections."""
