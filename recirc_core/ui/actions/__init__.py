"""What the page's buttons do: from the values of its controls to a job, and to the label of that job's result."""
