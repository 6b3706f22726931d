"""Post-compromise activity over a site's own protocols: SMB, RPC, Kerberos, LDAP and others."""
