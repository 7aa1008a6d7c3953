"""A server started for one test, and clients for it."""

from toolrig.client import Command
from toolrig.testing.rig.blocking import Rig
from toolrig.testing.rig.rig import AsyncRig

__all__ = ["AsyncRig", "Command", "Rig"]
