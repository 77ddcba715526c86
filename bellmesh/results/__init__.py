"""What the commands return, print as JSON and save."""
