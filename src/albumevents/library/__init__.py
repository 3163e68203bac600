"""Read the user's directories, CSV files and photo files, and build their catalog."""
