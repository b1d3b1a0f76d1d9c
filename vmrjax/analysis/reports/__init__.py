"""Tables and figures from finished runs and from other systems' predictions."""
