"""Steps: small frozen values that map an example to a new one."""
