"""xarray cubes, as odc-stac, stackstac and rioxarray give them. No pixel is read early."""
