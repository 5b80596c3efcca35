"""What a command tells its user: warnings, the log and the outcome."""
