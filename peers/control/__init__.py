"""Policies that watch and command the functional layer, which never imports them."""
