"""From a problem to its estimate: starts, the search, and the checks that make findings."""
