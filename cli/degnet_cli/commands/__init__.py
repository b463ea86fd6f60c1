"""The commands. Each imports the library when it runs, so that help appears at once."""
