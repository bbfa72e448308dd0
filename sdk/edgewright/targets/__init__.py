"""Boards, and what each runtime accepts."""
