"""The teachers, who answer the queries."""
