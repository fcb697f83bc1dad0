"""The general evaluator: batches of rows flow through stages that ask a driver for quads."""
