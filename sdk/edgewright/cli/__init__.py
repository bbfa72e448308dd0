"""The `edge` command: parses, calls the API and prints."""
