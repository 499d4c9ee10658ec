"""Objects to model and status. No I/O and no clock."""
