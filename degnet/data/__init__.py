"""Images in: named sets, folders, lists and arrays, and what is done to them in batches."""
