"""Recognise the events in personal photo albums."""
