# A Dask cluster
name: dask
address: null  # tcp://HOST:PORT
