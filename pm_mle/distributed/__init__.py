"""All that knows Dask: rows that stay in the partitions of a frame."""
