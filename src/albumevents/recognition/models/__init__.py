"""Inference code for trained models."""
