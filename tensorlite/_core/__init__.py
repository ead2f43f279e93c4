"""The tensor, its storage and the tape. They know no single op, and call the methods that ``ops`` attaches."""
