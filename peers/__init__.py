"""The server side: a peer, and the tracker that introduces newcomers."""
