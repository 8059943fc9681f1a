from prefrl.queries.arranging import Unasked

__all__ = ["Unasked"]
