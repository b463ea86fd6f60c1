"""The default method: generate from the source, read the domain, restyle, adapt."""
