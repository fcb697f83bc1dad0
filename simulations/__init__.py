"""Production peers on a virtual network, clock and disk; checkers and benchmarks."""
