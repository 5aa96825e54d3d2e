"""Finding a CLI, checking its floor, installing it, and giving it an environment."""
