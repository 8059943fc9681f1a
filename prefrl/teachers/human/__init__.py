"""People as the teacher: a server in front of the queue of open queries, and a page."""

from prefrl.teachers.human.teacher import Human

__all__ = ["Human"]
