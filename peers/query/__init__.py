"""Reading the cloud: scans, counts and SPARQL, coordinated by the entry peer."""
