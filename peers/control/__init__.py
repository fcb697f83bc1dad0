"""The control layer: the policies by which a cloud runs itself, with no central coordinator.

Each peer decides for itself, from what it measures and what it hears by gossip, and acts through
the same commands that anything else uses. The rest of a peer never imports this package, so the
guarantees hold whatever it decides. `components` explains how policies are chosen and replaced.
"""
