"""The tensor, its storage and the tape. Nothing here knows any single op: it calls the methods that ``ops`` attaches."""
