"""Verification and profiling."""
