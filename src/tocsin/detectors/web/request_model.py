"""How likely one request is to be an attack, from its `syntax`.

`python -m benchmarks.web_requests` fits the weights, which are in `verdict/requests.toml`.
"""

import re

import polars as pl

from tocsin.verdict.scorecard import Scorecard, Signal

_syntax, _content = pl.col("syntax"), pl.col("request_content")


def has(group: str, terms: str) -> pl.Expr:
    """Whether the syntax holds any of a group's terms, which are set apart by spaces."""
    return _syntax.str.contains(_pattern(group, terms))


def _pattern(group: str, terms: str) -> str:
    return rf"(?-u)(?:^| ){group}:(?:{'|'.join(map(re.escape, terms.split()))})(?: |$)"


def _shape(name: str) -> pl.Expr:
    return _syntax.str.contains(f"shape:{name}", literal=True)


_is_program = _syntax.str.contains(r"php:|java:|dotnet:|template:<%")
_SQL = (
    Signal("quote_break", 5.0, _shape("quote_break"), "a value that breaks out of an SQL string"),
    Signal("tautology", 4.0, _shape("tautology"), "a comparison of constants"),
    Signal("union", 4.0, _shape("union"), "UNION SELECT"),
    Signal("statement", 1.0, has("sql", "select insert_into drop_table delete_from"), "SQL"),
    Signal(
        "sql_probe",
        4.0,
        has(
            "sql",
            "sleep( benchmark( pg_sleep waitfor_delay dbms_pipe extractvalue updatexml null,null "
            "version( database( @@",
        ),
        "a function that probes a database",
    ),
    Signal(
        "sql_catalog",
        3.0,
        has("sql", "information_schema sysobjects sqlite_master"),
        "a database's catalog",
    ),
    Signal(
        "sql_escape",
        6.0,
        has("sql", "xp_cmdshell load_file into_outfile"),
        "SQL that reaches files or commands",
    ),
    Signal("sql_encoding", 1.5, has("sql", "char( chr( ascii( concat("), "text built in SQL"),
    Signal("operator", 6.0, _shape("operator"), "a NoSQL operator in a field's name"),
    Signal("ldap_filter", 5.0, has("ldap", "*)( )(| )(&"), "a broken LDAP filter"),
)
_FILES = (
    Signal("traversal", 6.0, _shape("traversal"), "a path that climbs out of its folder"),
    Signal("parent", 1.5, has("path", "../ ..\\ ..;"), "a parent folder"),
    Signal(
        "system_file",
        6.0,
        has("path", "/etc/passwd /etc/shadow /proc/self win.ini boot.ini"),
        "a system file",
    ),
    Signal(
        "private_file",
        3.0,
        has("path", "web-inf .ssh/ .git/ .env /etc/hosts") | has("url", "file://"),
        "a private file",
    ),
    Signal("null_byte", 1.5, has("mark", "%00"), "a null byte"),
    Signal(
        "inner_url",
        5.0,
        has("url", "gopher:// dict:// 169.254.169.254"),
        "a URL that only the server can reach",
    ),
    Signal("entity", 7.0, _shape("entity"), "an external XML entity"),
)
_XSS = (
    Signal("tag_break", 3.5, _shape("tag_break"), "a value that opens a script"),
    Signal("handler", 3.0, _shape("handler"), "an event handler"),
    Signal("script", 1.5, has("script", "<script javascript: vbscript:"), "JavaScript"),
    Signal(
        "script_proof",
        3.5,
        has("script", "alert( prompt( confirm( document.cookie fromcharcode"),
        "a call that proves cross-site scripting",
    ),
)
# These make the server run something, so it may then call out.
EXECUTION = (
    Signal("command", 6.0, _shape("command"), "a command line as a value"),
    Signal("chained_command", 7.0, _shape("chained_command"), "a command chained to a value"),
    Signal(
        "shell",
        4.0,
        has("shell", "${ifs} $ifs /bin/sh /bin/bash /dev/tcp 2>&1 cmd.exe cmd_/c base64_-d (){"),
        "a shell",
    ),
    Signal("survey", 2.5, has("shell", "whoami ifconfig ipconfig net_user"), "a look at the host"),
    Signal("code", 6.0, _shape("code"), "a call that runs code"),
    Signal("php", 3.0, has("php", "<?php <?= $_get $_post $_request"), "PHP"),
    Signal(
        "php_call",
        3.0,
        has(
            "php",
            "eval( assert( system( exec( passthru( shell_exec popen( base64_decode md5( die( "
            "file_put_contents",
        ),
        "a dangerous function",
    ),
    Signal(
        "php_internals",
        7.0,
        has(
            "php",
            "php:// data:// expect:// phar:// allow_url_include auto_prepend_file call_user_func "
            "invokefunction",
        ),
        "PHP's wrappers or settings",
    ),
    Signal("expression", 5.0, _shape("expression"), "an expression for a template engine"),
    Signal(
        "reflection",
        6.0,
        has("template", "__class__ __import__ __globals__ ognl _memberaccess #context classloader")
        | has("script", "__proto__ child_process"),
        "a language's internals",
    ),
    Signal("lookup", 7.0, _shape("lookup"), "a JNDI or nested lookup"),
    Signal(
        "remote_object", 3.5, has("java", "ldap:// ldaps:// rmi:// jndi"), "a remote Java object"
    ),
    Signal(
        "java_class",
        2.5,
        has("java", "java.lang java.io java.net java.beans javax. com.sun org.apache"),
        "a Java class",
    ),
    Signal(
        "typed_json",
        4.0,
        has("java", "@type") & has("java", "java.lang java.net javax. com.sun org.apache"),
        "JSON that names the class to build",
    ),
    Signal(
        "process",
        7.0,
        has("java", "getruntime processbuilder defineclass scriptenginemanager .execute( yv66vg")
        | has("java", "$$bcel$$")
        | has("dotnet", "system.diagnostics objectdataprovider response.write"),
        "a call that starts a process or loads code",
    ),
    Signal(
        "serialized",
        5.0,
        (_content == "serialized") | has("java", "ro0ab aced0005") | has("dotnet", "aaeaaad"),
        "a serialized object",
    ),
    Signal(
        "script_upload",
        7.0,
        _shape("script_file")
        | (pl.col("method") == "PUT") & pl.col("is_script") & (_is_program | _content.is_null()),
        "the upload of a script for the server",
    ),
)
_BENIGN = (
    Signal("binary", -4.0, _content.is_in(["binary", "media", "archive"]), "a binary body"),
    Signal(
        "document",
        -1.5,
        has("xml", "<!doctype") & ~_shape("entity") | has("script", "<img") & ~_shape("handler"),
        "a web page",
    ),
)
REQUEST = Scorecard("request", -4.0, (*_SQL, *_FILES, *_XSS, *EXECUTION, *_BENIGN))
READS = ("syntax", "request_content", "method", "is_script")
