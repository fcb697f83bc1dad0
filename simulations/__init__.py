"""Simulations and benchmarks: the ways in which eventcloud is tested and measured as a whole.

- `virtual` and `world` run production peers in one process, on a virtual clock, network and disk.
- `faults` injects faults into such a world, and checks the cloud's guarantees.
- `cheats` makes some of its peers malicious, and checks that audits evict them.
- `studies` compares each policy of the control layer with a naive one.
- `bench` measures real processes.
"""
