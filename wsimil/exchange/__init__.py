"""Feature files of CLAM, TRIDENT and STAMP: into a store, and out of one."""
