"""The text that users give: files of each kind, and what is made of them."""
