"""Types, domains and maths that every other layer shares. Imports no framework."""
