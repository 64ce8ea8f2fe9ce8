"""Show a bar inside a table's code as GitHub does, which needs it escaped where MkDocs does not."""

import re


def on_page_markdown(markdown: str, **_: object) -> str:
    """Take the backslash off each bar between backticks, in the rows of tables."""

    def in_row(row: re.Match[str]) -> str:
        return re.sub(r"`[^`]+`", lambda code: code[0].replace(r"\|", "|"), row[0])

    return re.sub(r"^\|.*", in_row, markdown, flags=re.MULTILINE)
