"""Actions as commands, with flags and help from their schemas."""
