"""Which words and marks of injection attacks a request holds.

Masking removes the values that carry an attack. This keeps what a detector needs of them, and
nothing else: every term comes from the fixed vocabulary below.
"""

import re
from functools import cache

import polars as pl

from tocsin.records.masking import SECRET_NAME

MAX_SEARCHED = 4096  # Characters of a target or of a body.

# Terms are set apart by spaces. `~` stands for white space, and `…` leaves a word's end open.
VOCABULARY = {
    "mark": "' \" ` ; | || && < > ( { \\ %00 %0a",
    "sql": "union union~select union~all select from where insert~into drop~table delete~from "
    "order~by group~by having case~when 'or 'and \"or \"and )or )and or~1= and~1= '=' -- /* @@ "
    "sleep( benchmark( pg_sleep waitfor~delay dbms_pipe information_schema sysobjects "
    "sqlite_master xp_cmdshell load_file into~outfile concat( group_concat char( chr( cast( "
    "convert( ascii( substring( extractvalue updatexml version( database( null,null",
    "nosql": "$ne $gt $regex $where",
    "shell": "$( ${ifs} $ifs /bin/sh /bin/bash /dev/tcp /tmp 2>&1 sh bash busybox wget curl tftp "
    "nc chmod rm~- cat echo id ls dir pwd uname whoami ifconfig ipconfig netstat nslookup ping "
    "systeminfo tasklist net~user cmd.exe cmd~/c powershell certutil bitsadmin python~-c perl~-e "
    "base64~-d (){",
    "path": "../ ..\\ ..; /etc/passwd /etc/shadow /etc/hosts /proc/self win.ini boot.ini system32 "
    "web-inf .ssh/ .git/ .env .htaccess",
    "url": "file:// gopher:// dict:// ftp:// http:// https:// 169.254.169.254",
    "script": "<script </script javascript: vbscript: onerror= onload= onmouseover= onfocus= "
    "alert( prompt( confirm( document.cookie <img <svg <iframe fromcharcode __proto__ "
    "child_process require(",
    "template": "${ #{ %{ {{ {% <% __class__ __import__ __globals__ ognl _memberaccess #context "
    "classloader freemarker",
    "php": "<?php <?= php:// data:// expect:// phar:// eval( assert( system( exec( passthru( "
    "shell_exec popen( phpinfo base64_decode file_put_contents file_get_contents md5( die( "
    "ini_set call_user_func… allow_url_include auto_prepend_file $_get $_post $_request "
    "invokefunction",
    "java": "jndi ldap:// ldaps:// rmi:// ${lower: ${upper: ${env: ${::- java.lang java.util "
    "java.io javax. getruntime processbuilder ro0ab… aced0005… @type org.apache com.sun",
    "dotnet": "aaeaaad… system.diagnostics objectdataprovider response.write",
    "xml": "<!entity <!doctype <![cdata[ system\" system' <xi:include",
    "ldap": "*)( )(| )(&",
}
_COMMANDS = "whoami|id|ls|dir|pwd|uname|ifconfig|ipconfig|netstat|systeminfo|tasklist"
_UNUSUAL = (
    rf"(?i)[^a-z0-9_/.=&?~,-]|\.\.|/\.[a-z]|=/|=(?:{_COMMANDS})(?:&|$)|=(?:ro0ab|aced0005|aaeaaad)"
    r"|/etc/|/bin/sh|\.ini|web-inf|phpinfo|classloader|invokefunction"
)
_SECRET_FIELDS = (
    rf"(?:^|[?&;]){SECRET_NAME}=[^&]*"  # A query or a form.
    rf'|"{SECRET_NAME}"\s*:\s*(?:"(?:[^"\\]|\\.)*"?|[^\s,{{\[]+)'  # JSON.
    rf'|name="{SECRET_NAME}"\s+[^\r\n]*'  # A part of a form.
    rf"|<{SECRET_NAME}(?:\s[^>]*)?>[^<]*"  # XML.
    r"|//[^/@\s]*:[^/@\s]*@"  # Credentials in a URL.
)
_FIELD_NAME = r"(?:^|[?&])[a-z_]+="  # In `?id=1`, `id` is no command.
_EDGE = "\x01"  # Put around each word, so that `id` is not found in `video`.
_WORD = "[a-z0-9_]+"
_CONTROLS = {"\x00": "%00", "\n": "%0a"}


def attack_syntax(targets: pl.Series, bodies: pl.Series | None = None) -> pl.Series:
    """The terms in each request, as `group:term`, sorted and joined by spaces."""
    found = _terms(targets)
    if bodies is not None and bodies.count():
        # A body has lines of its own, so a line feed there means nothing.
        found = pl.concat([found, _terms(bodies.str.replace_all(r"[\r\n]", " "))])
    rows = found.unique().sort("term").group_by("row").agg(pl.col("term").str.join(" ")).sort("row")
    syntax = pl.repeat("", len(targets), eager=True).alias("syntax")
    if rows.height:
        syntax = syntax.scatter(rows["row"], rows["term"])
    return syntax.set(targets.is_null(), None) if targets.has_nulls() else syntax


def _terms(texts: pl.Series) -> pl.DataFrame:
    rows = texts.str.contains(_UNUSUAL).arg_true()
    if rows.is_empty():
        return pl.DataFrame(schema={"row": rows.dtype, "term": pl.String})
    escapes, terms = _escapes(), _patterns()
    text = texts.gather(rows).str.slice(0, MAX_SEARCHED).str.to_lowercase()
    text = text.str.replace_all(_SECRET_FIELDS, "&").str.replace_all(_FIELD_NAME, "&=")
    text = text.str.replace_all("+", " ", literal=True)
    for _ in range(2):  # Attacks are encoded twice to get past filters.
        text = text.str.replace_many(escapes).str.to_lowercase()
    text = text.str.replace_many(_CONTROLS | {_EDGE: " "})
    words = text.str.replace_all(_WORD, f"{_EDGE}${{0}}{_EDGE}").str.replace_all(r"\s+", "")
    found = pl.col("term").str.extract_many(list(terms), overlapping=True).list.unique()
    each = pl.DataFrame({"row": rows, "term": words}).with_columns(found)
    each = each.explode("term", empty_as_null=False).drop_nulls()
    return each.with_columns(pl.col("term").replace_strict(terms, return_dtype=pl.String))


@cache
def _escapes() -> dict[str, str]:
    overlong = {"%c0%ae": ".", "%c0%af": "/", "%c1%9c": "\\", "\\/": "/"}
    forms = ("%{:02x}", "%u00{:02x}", "\\u00{:02x}", "\\x{:02x}")
    return {form.format(code): chr(code) for form in forms for code in range(128)} | overlong


@cache
def _patterns() -> dict[str, str]:
    """Each term as it stands in the text that is searched, and its name."""
    return {
        _as_searched(term): f"{group}:{term.rstrip('…').replace('~', '_')}"
        for group, terms in VOCABULARY.items()
        for term in terms.split()
    }


def _as_searched(term: str) -> str:
    edged = re.sub(_WORD, rf"{_EDGE}\g<0>{_EDGE}", term).replace("~", "")
    return edged.removesuffix(f"{_EDGE}…")
