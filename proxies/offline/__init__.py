"""Working while the cloud is out of reach: spools of events, and mirrors of spaces."""
