"""The labelling stages: their table, context, artifacts, runner and fingerprints."""
