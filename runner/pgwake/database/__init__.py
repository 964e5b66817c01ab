"""Reaching PostgreSQL: connections, passwords, poolers, and the list of a server's databases."""
