"""One pipeline over many jobs, here or on Dask."""
