"""A machine's history through the gateway's own logic. It needs only the base install."""
