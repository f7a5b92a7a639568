"""The experiments that make the book's records.

To add one, write a function that takes a `runner.Job` and returns the results, and give it a row in
`registry.py`.
"""
