"""The studio: the library's jobs on a web page, served to one user of this machine.

`server` listens and guards, `app` has the routes, and `workspace` keeps the uploads and results.
The page in `static/` only shows that state, so a reload or a lost connection costs nothing.
"""
