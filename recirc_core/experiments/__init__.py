"""What the page and the command line both run. Each is a generator: a request in, progress and a record out."""
