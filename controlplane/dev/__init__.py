"""`holdfast dev`: the daemon, an Envoy for each fleet, and a commentary."""
