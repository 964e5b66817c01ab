"""Benchmarks: pgwake and its peers on one server with default durability. Run them with `make bench`."""
