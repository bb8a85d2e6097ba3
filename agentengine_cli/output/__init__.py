"""What the commands print: tables, lists, and a turn as it runs."""
