"""Streams to files, and files to streams."""
