"""The experiments that make the book's records.

To add one:

1. Write a function that takes a `runner.Job` and returns results that JSON can hold. Slow work goes
   in `job.piece` or `job.grid`, so that it can resume. Keep its sizes and seeds in constants of its
   module, where a test can shrink them. It sets its own seeds: the runner only records them.
2. Give it a row in `registry.py`, and try it with `squared-relu reproduce NAME --out DIR`.
3. Run it without `--out`, which writes `recorded/NAME.json`, and commit that. The tests need a
   record for every row.
4. In `tests/experiments`, add its module to `SETTINGS` in `test_every_experiment.py`, with tiny
   values for its constants, and compute a piece of its record again in `test_records.py`.
"""
