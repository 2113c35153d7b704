"""From an entry of History to HTML and files. Nothing here remembers anything."""
