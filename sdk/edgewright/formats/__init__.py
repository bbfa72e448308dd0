"""Between files and graphs."""
