"""Atomic files, locks, shards and the tables that pass between stages."""
