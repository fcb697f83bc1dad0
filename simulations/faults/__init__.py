"""The fault scenario: a mixed workload, a storm of faults, a calm, and an oracle's verdict."""
