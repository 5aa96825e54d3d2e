"""Where a batch's jobs run: in this process, or on a Dask cluster."""
