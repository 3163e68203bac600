"""From labelled albums to trained classifiers. No module here reads a test label."""
