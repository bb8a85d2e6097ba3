"""Restate and DBOS on the same workload. They are not dependencies of the product."""
