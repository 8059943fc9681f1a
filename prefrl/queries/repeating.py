from prefrl.queries.arranging import Repeating

__all__ = ["Repeating"]
