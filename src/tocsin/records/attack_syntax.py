"""Extracts the keywords and syntax of injection attacks from HTTP requests.

Masking removes the values that carry an attack. This keeps what a detector needs of them, and
nothing else: every term comes from the fixed vocabulary or the shapes below.
"""

import re
from functools import cache

import polars as pl

from tocsin.records.masking import SECRET_NAME, quick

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
    "java.io javax. getruntime processbuilder ro0ab… aced0005… @type org.apache com.sun "
    "java.beans java.net defineclass scriptenginemanager .execute( yv66vg… $$bcel$$",
    "dotnet": "aaeaaad… system.diagnostics objectdataprovider response.write",
    "xml": "<!entity <!doctype <![cdata[ system\" system' <xi:include",
    "ldap": "*)( )(| )(&",
}
_COMMANDS = "whoami|id|ls|dir|pwd|uname|ifconfig|ipconfig|netstat|systeminfo|tasklist"
_COMMAND_LINE = (
    r"(?:/(?:usr/)?s?bin/\w+|whoami|uname|ifconfig|ipconfig|netstat|systeminfo|tasklist|busybox"
    r"|(?:cat|cd|type|touch|ls|dir|rm|chmod)\s+(?:-\w+\s+|777\s+|x\s+)*(?:[./]*/\w+|[c-e]\b)"
    r"|(?:ls|ps|rm|nc|ncat|ping|sh|bash|python\d?|perl|php|powershell|certutil|base64)"
    r"(?:\.exe)?\s+-\w+"
    r"|(?:wget|curl|tftp|nslookup|ping)\s+(?:-\w+|\w+://\w+|[\w-]+\.[\w.-]+)"
    r"|cmd(?:\.exe)?\s*/c|net\s+(?:user|localgroup|view))\b"
)
_GAP = r"(?:\s|/\*.*?\*/)"
# How words stand together, in decoded text whose fields each begin with `&=`.
SHAPES = {
    "quote_break": rf"""(?:=[^'"&=]{{0,40}}['"]|=-?\d+|":\s*"[^'"]{{0,40}}')\)*{_GAP}*"""
    r"(?:(?:or|and|xor|rlike|having)\b[\s(]*(?:[\d'\"(@]|not\b|true\b|\w+\()|\|\||union\b"
    r"|(?:order|group)\s+by\s+\d|waitfor\b|;\s*(?:select|exec|declare|drop|waitfor)\b|--\s*(?:-|&|$))",
    "tautology": rf"""\b(?:or|and){_GAP}*(?:not\s)?[('"\s]+(?:\d+['"\s)]*(?:[=<>]|like)['"\s(]*\d"""
    r"""|\w*['"]\)*\s*(?:=|like)\s*\(*['"])""",
    "union": rf"\bunion(?:{_GAP}|\(|all|distinct)+select\b",
    "command": rf"""(?:[=>]|":\s*")['"]?\s*{_COMMAND_LINE}""",
    "chained_command": rf"(?:[;|`]|&&|\$\(|%0a|&\s)\s*(?:{_COMMAND_LINE}"
    r"""|(?:id|ls|pwd|sh|bash|sleep\s+\d+|echo\s\S*\d\S*)\s*(?:$|[;&|`)#'">])|dir\s*(?:$|&))""",
    "traversal": r"(?:\.{2,4};?[/\\]+){3}|/\.\.;/",
    "handler": r"""<\w+[^>]*[\s/"']on[a-z]{3,20}\s*=|['"]\s*on[a-z]{3,20}\s*=\s*['"]?\w+[(`]""",
    "tag_break": r"""=[^<>&=]{0,20}(?:['"]\s*/?>|</\w+>)?\s*<(?:script|svg|iframe|body)\b""",
    "lookup": r"\$\{[^}]{0,40}(?:\$\{|jndi|:-)",
    "expression": r"(?:[$#%*]\{|\{\{|<%=)[^}]{0,80}(?:\d\s*\*\s*'?\d|\w\(|\(#|__\w|@\w+\.)",
    "code": r"""(?:=|<\?php|<\?=|<%|[;{'"])\s*@?(?:eval|assert|system|passthru|shell_exec|ini_set"""
    r"""|execute|print_r|var_dump|file_put_contents)\s*\(\s*(?:[$@'"]|\w+[(.)])|phpinfo\(\)"""
    r"|(?:=(?:passthru|shell_exec)|\]=(?:system|exec|assert))(?:&|$)",
    "entity": r"""<!entity\s[^>]*(?:system|public)\s*['"]""",
    "operator": r"""\[\$(?:ne|gt|regex|where)\]=""",
    "script_file": r"""filename\s*=\s*"?[^"]{0,80}\.(?:ph(?:p\d?|tml|ar)|jspx?|as[ph]x?|asa|war"""
    r"""|htaccess)(?:["\s;]|%00|::)""",
}
# These three are looked for in the text as it was sent.
_COMMAND_FIELD = rf"(?i)(?:^|[?&])(?:cmd|command|exec|execute|shell)=(?:{_COMMANDS})(?:&|$)"
_PASSWORD = r"""(?i)(?:pass(?:word|wd)?|pwd|pw)(?:\]|%5d)?(?:=|"\s*:)"""
_BASE64 = r"(?:[A-Za-z0-9+/|]|%2[BbFf]|%7[Cc])"
_FIELD = rf"(?:[A-Za-z0-9_]{{1,32}}=)?{_BASE64}*(?:=|%3[Dd])*"
_ENCODED = (
    rf"^(?:{_FIELD}&)*(?:[A-Za-z0-9_]{{1,32}}=)?{_BASE64}{{32}}{_FIELD}(?:&{_FIELD})*%?\w?\s*$"
)
# No password starts so. Web shells name their field after theirs, and logins get injected.
_CODE_AS_VALUE = (
    r"=(?:(?:@|%40)?(?:eval|assert|system|ini_set|execute)(?:\(|%28)"
    r"|\w{0,12}(?:'|%27)(?:[ +]|%20)(?:or|and|union)(?:[ +]|%20))"
)
# The part of a header's value that may be an attack. Ordinary values are full of other marks.
# In text from packets, `??` ends a line.
_IN_HEADER = (
    r"(?i)(?:[$%#]\{|%24%7b|\(\)\s*\{|\$\(|<\?|<script|'\s*(?:or|and|union)\b|\bro0ab|\(java\."
    r"|(?:\.\./){3})(?:[^?\r\n]|\?[^?])*"
)
_UNUSUAL = (
    rf"(?i)[^a-z0-9_/.=&?~,-]|\.\.|/\.[a-z]|=/|=(?:{_COMMANDS})(?:&|$)|=(?:ro0ab|aced0005|aaeaaad|yv66vg)"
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
_NO_TERMS = pl.DataFrame(schema={"row": pl.get_index_type(), "term": pl.String})


def attack_syntax(
    targets: pl.Series, bodies: pl.Series | None = None, headers: pl.Series | None = None
) -> pl.Series:
    """The terms in each request, as `group:term`, sorted and joined by spaces."""
    parts, found = [targets], []
    if bodies is not None and bodies.count():
        # A body has lines of its own, so a line feed there means nothing.
        parts.append(bodies := bodies.str.replace_many(dict.fromkeys(["\r", "\n", "??"], " ")))
        found += [_marked(bodies, _PASSWORD, "password"), _marked(bodies, _ENCODED, "encoded")]
    if headers is not None and headers.count():
        parts.append("=" + headers.str.extract_all(quick(_IN_HEADER)).list.join("&="))
    # All are searched at once, since each search has a high fixed cost.
    found += (it.with_columns(pl.col("row") % len(targets)) for it in _terms(pl.concat(parts)))
    rows = pl.concat([_NO_TERMS, *found]).unique().sort("term")
    rows = rows.group_by("row").agg(pl.col("term").str.join(" ")).sort("row")
    syntax = pl.repeat("", len(targets), eager=True).alias("syntax")
    if rows.height:
        syntax = syntax.scatter(rows["row"], rows["term"])
    return syntax.set(targets.is_null(), None) if targets.has_nulls() else syntax


def may_be_attack(headers: pl.Series) -> pl.Series:
    return headers.str.contains(quick(_IN_HEADER))


def _marked(texts: pl.Series, pattern: str, shape: str) -> pl.DataFrame:
    rows = texts.str.contains(quick(pattern)).arg_true()
    return rows.to_frame("row").with_columns(term=pl.lit(f"shape:{shape}"))


def _terms(texts: pl.Series) -> list[pl.DataFrame]:
    rows = texts.str.contains(_UNUSUAL).arg_true()
    if rows.is_empty():
        return []
    texts = texts.gather(rows)
    named = rows.filter(texts.str.contains(_COMMAND_FIELD)).to_frame("row")
    escapes, terms = _escapes(), _patterns()
    text = texts.str.slice(0, MAX_SEARCHED).str.to_lowercase()
    text = text.str.replace_all(quick(_CODE_AS_VALUE), "=&${0}")
    text = text.str.replace_all(quick(_SECRET_FIELDS), "&").str.replace_all(_FIELD_NAME, "&=")
    text = text.str.replace_many({"+": " ", "&&=": "&="})
    for _ in range(2):  # Attacks are encoded twice to get past filters.
        text = text.str.replace_many(escapes).str.to_lowercase()
    text = text.str.replace_many(_CONTROLS | {_EDGE: " "})
    words = text.str.replace_all(_WORD, f"{_EDGE}${{0}}{_EDGE}").str.replace_all(r"\s+", "")
    found = pl.col("term").str.extract_many(list(terms), overlapping=True).list.unique()
    each = pl.DataFrame({"row": rows, "term": words}).with_columns(found)
    each = each.explode("term", empty_as_null=False).drop_nulls()
    each = each.with_columns(pl.col("term").replace_strict(terms, return_dtype=pl.String))
    return [each, named.with_columns(term=pl.lit("shape:command")), *_shapes(text, rows)]


def _shapes(texts: pl.Series, rows: pl.Series) -> list[pl.DataFrame]:
    """One search for them all comes first, since nearly every text has none."""
    has_any = texts.str.contains(quick("|".join(SHAPES.values())))
    if not has_any.any():
        return []
    tests = {f"shape:{name}": pl.col("text").str.contains(quick(it)) for name, it in SHAPES.items()}
    found = pl.DataFrame({"row": rows, "text": texts}).filter(has_any).select("row", **tests)
    return [found.unpivot(index="row", variable_name="term").filter("value").drop("value")]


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
