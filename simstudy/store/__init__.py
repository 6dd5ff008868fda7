"""The format on disk: Parquet tables and JSON records."""
