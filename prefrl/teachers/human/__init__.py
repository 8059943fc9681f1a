"""People as the teacher: a queue of open queries, a server in front of it, and a page."""

from prefrl.teachers.human.teacher import Human

__all__ = ["Human"]
