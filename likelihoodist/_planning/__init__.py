"""Planning a study by its chances of strong, weak and misleading evidence."""
