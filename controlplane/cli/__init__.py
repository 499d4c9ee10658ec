"""The `holdfast` command, one module per subcommand."""
