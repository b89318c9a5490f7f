"""NetCDF files and Zarr stores, as groups of named arrays. xarray would be slow to import."""
