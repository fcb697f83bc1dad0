"""Working while the cloud is unreachable: spools for publishers, and mirrors of triple spaces.

folder.py        a locked folder with one SQLite file, for either kind
spool.py         a queue of publications on the local disk
uploader.py      sends a spool's publications to the cloud, exactly once
spooled.py       a publisher's source that goes through a spool
maintenance.py   inspecting and draining a spool that no publisher is using
copy.py          a mirror's triples on the local disk
syncing.py       exchanges a mirror's changes with the cloud
mirror.py        the mirror as a program sees it
"""
