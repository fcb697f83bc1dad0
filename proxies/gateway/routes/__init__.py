"""The gateway's HTTP interface, with one module for each protocol or resource."""
