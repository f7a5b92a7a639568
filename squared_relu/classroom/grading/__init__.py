"""Grading a class: from the files that students hand in to the tables and pages.

`course` runs it all. `submissions` finds the files, `notebooks` tells their labs and `students`
their owners. `workers` runs each in a `shell`, `marks` and `overrides` add the instructor's points,
and `folder` writes the `reports` and the sheets.
"""
