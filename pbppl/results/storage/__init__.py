"""Saved results: netCDF files of arrays and JSON, with a format version and no pickle."""
