"""From predictions and test labels to tables and figures."""
