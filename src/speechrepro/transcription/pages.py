"""What a page of lyrics has around its words: a site's own text, credits, and the numbers of stanzas."""

import regex

from speechrepro.core.errors import InputError

# Beside these a site puts notes and other songs' titles, which look like lyrics.
SITE_TEXT = regex.compile(
    r"^\d+ Contributors?|You might also like(?! \p{Ll})|(?:\S|^)Embed$|Get tickets as low as|… ?Read More"
    r"|(?i:^submit corrections$|this lyrics is not for commercial use)",
    regex.MULTILINE,
)
_ROLE = (
    r"(?:song)?writer|composer|lyricist|autor|compositor|auteur|"
    "artista?|[aá]lbum|title|título|tuning|afinación|compositeur|parolier|作词|作詞|作曲|编曲|編曲"
)
CREDIT_LINE = regex.compile(
    rf"^[(\[]?(?:(?:{_ROLE})(?:\(e?s\)|e?s|/s)? ?[:：]|(?:written|composed|produced|lyrics|music) by ?:"
    r"|(?:letra y música|paroles et musique|words and music) ?:|lyrics (?:powered|provided|licensed) by"
    r"|(?:source|fuente): (?:musixmatch|lyricfind)|(?:.* lyrics |copyright )?©).*",
    regex.IGNORECASE | regex.MULTILINE,
)
ROMAN = ("I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII", "XIII", "XIV", "XV")
_NUMBER = r"[(\[]?(\d\d?|[IVX]+)[.):\]-]*$"
LONE_NUMBER = regex.compile(rf"(?P<gap>\A\n*|\n\n)?^{_NUMBER}(?=\n+(?!{_NUMBER}).)", regex.MULTILINE)
LEADING_NUMBER = regex.compile(r"^(\d\d?|[IVX]+)[.)] +(?=[\p{L}¡¿])", regex.MULTILINE)


def without_page(text: str) -> str:
    if found := SITE_TEXT.search(text):
        raise InputError(f"{found[0]!r} comes from a lyrics site; delete it, and all else on the page that is not sung")
    if CREDIT_LINE.fullmatch(text):
        raise InputError("a credit is on the only line; delete it, and leave what is sung")
    text = CREDIT_LINE.sub("", text)
    if LEADING_NUMBER.findall(text)[:2] in (["1", "2"], ["I", "II"]):
        text = LEADING_NUMBER.sub("", text)
    lone = list(LONE_NUMBER.finditer(text))
    numbers = [match[2] for match in lone]
    if "II" not in numbers and numbers[:2] != ["1", "2"]:
        return text
    counts_stanzas = all(match["gap"] is not None and match[2] == str(n) for n, match in enumerate(lone, start=1))
    if counts_stanzas or tuple(numbers) in (ROMAN[: len(numbers)], ROMAN[1 : len(numbers) + 1]):
        return LONE_NUMBER.sub(r"\g<gap>", text)
    raise InputError(f"the lines {', '.join(numbers)} may number stanzas; delete them, or join them to a line if sung")
