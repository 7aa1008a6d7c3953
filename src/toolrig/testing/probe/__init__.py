"""A probe is a test whose toolrig.toml is made up: the seal, the stand-in, and guessed examples."""
