"""A simulation in which some production peers are made malicious, to test the audits."""
