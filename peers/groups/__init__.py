"""Consumer groups: several workers share one mailbox, partitioned by source.

Each partition is assigned to one worker at a time, so a source's notifications are worked on in
order. Workers pull, and a pull is a logged command: coordinator.py serves it, tables/pulls.py
applies it, and tables/partitions.py keeps the assignments.
"""
