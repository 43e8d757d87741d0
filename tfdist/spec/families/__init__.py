"""Each file here declares one family of strategies, as a Topology."""
