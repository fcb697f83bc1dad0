"""What a client's token lets it do: its rights, its graphs, its names, and for how long."""
