"""From a package to a running release."""
