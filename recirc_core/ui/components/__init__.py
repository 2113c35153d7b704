"""What the tabs are made of. These only lay the page out: assets/scripts gives them their values and their content."""
