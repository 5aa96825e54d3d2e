"""What a confined program can see and change, and bringing its work back to the user."""
