collect_ignore = ["project"]  # its files are run by the tests, in a copy
