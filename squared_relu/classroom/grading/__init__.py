"""Grading a class: from the files that students hand in to the tables and pages.

`course` runs it all: `submissions` finds the files, `workers` runs each in a `shell`, `marks` and
`overrides` add the instructor's points, and `folder` writes the `reports` and the sheets.
"""
