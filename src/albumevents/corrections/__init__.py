"""The corrections: their CSV file and state, and how rows are resolved to ids and applied."""
