"""Devices behind SSH. OpenSSH's client reads the user's configuration, and paramiko speaks the protocol."""
