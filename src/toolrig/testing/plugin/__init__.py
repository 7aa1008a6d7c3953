"""The pytest plugin. pytest imports it in every project, so it loads nothing until it is used."""

from toolrig.testing.plugin.hooks import *  # noqa: F403  pytest finds hooks and fixtures by name
