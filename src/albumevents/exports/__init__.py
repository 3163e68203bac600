"""Export albums to directories, to a static gallery, or to Immich."""
