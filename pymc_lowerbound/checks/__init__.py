"""One fault a file: its measurement and its rule. `report.messages` has the text."""
