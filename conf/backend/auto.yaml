# Threads for compiled work, processes for Python code
name: auto
