"""The role `placement`: which peers hold a zone's replicas."""
