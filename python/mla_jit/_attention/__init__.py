"""MLA decode on the host: arguments, formats, schedules and plans."""
