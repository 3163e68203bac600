"""The gallery server, which applies each correction to the library in memory."""
