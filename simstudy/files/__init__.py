"""Users' data files, as people save them."""
