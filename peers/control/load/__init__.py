"""The role `load`: what counts as a peer's load, and how that is measured."""
