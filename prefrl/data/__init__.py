"""The bounded dataset, the label archive, and their open file format."""
