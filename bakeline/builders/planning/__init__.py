"""Messages to a Plan, for each dialect."""
