"""What lets other libraries' code build nodes. Nodes find it through their one late binding."""
