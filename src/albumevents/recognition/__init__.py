"""Give each album its event, title and highlights."""
