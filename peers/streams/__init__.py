"""Streams: each source's log of publications, and the pipeline that stores and matches them."""
