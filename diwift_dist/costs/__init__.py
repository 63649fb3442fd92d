"""What reading cells costs, and what is allowed."""
