"""Public data, fetched so that a stop loses nothing and a damaged file is never used."""
