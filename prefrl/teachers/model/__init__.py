"""A language or vision-language model as the teacher. It needs the `model` extra."""

from prefrl.teachers.model.teacher import Model

__all__ = ["Model"]
