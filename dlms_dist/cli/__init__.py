"""The ``dlms`` command: parse, call, print."""
