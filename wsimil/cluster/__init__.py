"""Running tasks on Dask, so that one bad task costs only itself."""
