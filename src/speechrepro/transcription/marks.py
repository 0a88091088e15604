"""What stands among lyrics and is not sung: marks for parts, sounds and repeats, a page's own text, and chords."""

import regex

from speechrepro.core.errors import InputError

# All without accents. The names of parts that come back, whose header may stand for their words.
REFRAINS = "chorus|refrain|estribillo|refrao|ritornello|refrein|tornada|припев|nakarat|副歌|サビ|후렴"
# Words that nobody sings alone in brackets, and words that somebody might.
LABELS = (
    f"{REFRAINS}|verse|intro|outro|interlude|instrumental|estrofa|estrofe|strofa|strophe|couplet|interludio|falseta"
    "|introduccion|inaudible|unintelligible|ininteligible|applause|aplausos|куплет|主歌|间奏|間奏|前奏"
    "|(?:guitar|piano|drum|sax|bass) solo|solo de (?:guitarra|piano)"
)
EVERYDAY_LABELS = (
    "coro|coros|hook|bridge|puente|ponte|pont|verso|solo|break|drop|coda|final|end|ending|fin|part|parte|spoken|hablado"
    "|music|musica|musique|musik|guitar|guitarra|palmas|jaleo|jaleos|risas|laughter|laughs|silence|silencio|pausa"
    "|letra|copla|tercio|salida|remate|cierre|rap|skit|vocalizing|humming|fade out"
)
_LABEL = (
    r"(?:\d+\w{{0,2}} )?(?:(?:pre|post|pos|final|last|first|second|third) ?)?"
    r"(?:{})(?: ?\d+| [ivx]+| [a-c]| one| two| three| four| final| break)?"
)
LABEL, EVERYDAY_LABEL, REFRAIN = (
    regex.compile(_LABEL.format(each)) for each in (LABELS, EVERYDAY_LABELS, f"{REFRAINS}|coro|hook")
)
# What captions say of sounds. These count only in brackets.
_MUSIC = "music|musica|musique|musik|guitar|guitarra|piano"
_NOISE = (
    "laughs|laughing|laughter|chuckles|giggles|sighs|sighing|gasps|coughs|coughing|sobs|sobbing|groans|grunts|sniffs"
    "|inhales|exhales|clears throat|whistles|whistling|cheers|cheering|clapping|applause|applauds|vocalizes"
    "|risas|rie|suspira|tose|silbidos|aplausos|vitores|applaudissements|rires|soupire|applaus|applausi|risos|gelachter"
)
_KIND = (
    "upbeat|soft|gentle|slow|dramatic|tense|somber|background|instrumental|acoustic|rock|pop|jazz|flamenco|flamenca"
    "|suave|alegre|animada|de fondo|douce|playing|plays|continues|fades|stops|ends|crowd|audience|and|y"
)
NOISE, SOUND = (
    regex.compile(rf"(?:(?:{_KIND}|{each}) )*(?:{each})(?: (?:{_KIND}))*") for each in (_NOISE, f"{_NOISE}|{_MUSIC}")
)
MAYBE_SOUND = regex.compile(rf"\w+ (?:{_NOISE}|{_MUSIC})|(?:{_NOISE}|{_MUSIC}) \w+")
SPEAKER = regex.compile(r"[>\s-]*(\p{Lu}[\p{L}.]*(?: (?:[&y] )?[\p{Lu}\d][\w.]*){0,2}) ?:(?!\S)")
CREDIT = regex.compile(r"(?:letra de|lyrics|paroles de|songtext zu|testo di|produced by) .+")
BRACKETS = regex.compile(
    r"\[[^\[\]\n]*\]|\([^()\n]*\)|\{[^{}\n]*\}|【[^【】\n]*】|（[^（）\n]*）|<[^<>\n]*>|\*[^*\n]+\*"
)

_COUNT = r"(?:[x×] ?(?P<count>[1-9]\d?)|(?P<count>[1-9]\d?) ?[x×])"
_TIMES = r"(?:veces|times|vezes|fois|volte|mal)"
REPEAT = regex.compile(
    rf"[(\[{{（] ?(?:{_COUNT}|(?P<count>[1-9]\d?) {_TIMES}|bis|(?P<ter>ter)|\* ?(?P<count>[2-9]))\.? ?[)\]}}）]"
    rf"|(?<!\w|\d ){_COUNT}(?!\w| \d)|(?<![\d*] ?)\* ?(?P<count>[2-9])$",
    regex.IGNORECASE,
)
VAGUE_REPEAT = regex.compile(
    rf"(?:[(\[{{] ?|^(?=.* ))(?:repeat|repetir|(?:se )?repite|r[ée]p[ée]ter|ad lib)"
    r"(?:,? (?:el|la|le|the|all|todo|last|first|lines?|to|and|y|et|&|then|until|'?till?|hasta|fade|out|twice"
    rf"|{_TIMES}|[x×]?\d+x?|{LABELS}|{EVERYDAY_LABELS}))*"
    rf"\.? ?(?:[)\]}}]|:?$)|[(\[](?:twice|(?:dos|tres|two|three|deux|trois) {_TIMES}|bis \w+|quater)[)\]]"
    rf"|(?:[(\[]|^)(?:(?:au|al|ao|(?:back )?to(?: the)?) (?:{REFRAINS}|coro)|da capo|d\.[cs]\.(?: al \w+)?)(?:[)\]]|$)"
    r"|^bis\W*$|\([2-9]\)$|\|:|:\||[𝄆𝄇]|(?<!\S)//\w.*//",
    regex.IGNORECASE,
)


# What a page of lyrics has around its words: a site's own text, credits, and the numbers of stanzas.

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


# Chords among lyrics, in letters (Am, G7) or in syllables (Lam, Sol7). Without a suffix, both may be sung.

_SYLLABLE = "Do|Re|Ré|Mi|Fa|Sol|La|Si|DO|RE|MI|FA|SOL|LA|SI"
_ROOT = rf"(?:{_SYLLABLE}|[A-G])"
_SUFFIX = rf"[#b♯♭]?(?:maj|min|m|dim|aug|sus|add)?(?:\d+(?:M|(?:sus|add|[#b])\d+)?)?(?:/{_ROOT}[#b]?)?"
CHORD = regex.compile(_ROOT + _SUFFIX)
# A syllable in brackets is a chord if it touches a word or has a suffix.
INLINE = regex.compile(rf"\[(?!(?:{_SYLLABLE})\](?!\w)){CHORD.pattern}\]")
LINE = regex.compile(
    rf"(?P<label>\[[^\[\]]+\]|\w[\w ]*:)?[ \t|(]*(?:(?P<chord>{CHORD.pattern})(?:[ \t|()–-]+|$))+(?:[x×]\d\)?)?"
)
INTRO = regex.compile(r"\W?(?:intro|outro|interlud|instrumental|chords|acordes|key|tono)", regex.IGNORECASE)
PLAYING = regex.compile(
    r"^(?:[(\[]?(?i:capo|cejilla|capotraste)(?i:[ :]+(?:on|en|el|fret|traste))*[ :]+(?:\d\d?\w{0,2}|[IVX]+)"
    r"(?i: fret| traste)?[)\]]?|[A-Ga-g]?\|(?=.*--)[\d|/\\hpbrx~-]*)$",
    regex.MULTILINE,
)


def without_chords(text: str) -> str:
    """Raises for a line that could as well be sung."""
    lines = INLINE.sub("", PLAYING.sub("", text)).split("\n")
    found = {number: match for number, line in enumerate(lines) if (match := LINE.fullmatch(line))}
    sure = {number for number, match in found.items() if _is_sure(match)}
    notations, dropped = {_is_in_syllables(found[number]) for number in sure}, set(sure)
    for number in sorted(found.keys() - sure):
        line = found[number]
        chords, in_syllables = line.captures("chord"), _is_in_syllables(line)
        is_spread = bool(regex.search(r"\w(?:\s\s|\t| *\|)", line[0])) and len(set(chords)) > 1
        is_spelling = len(chords) > 2 and " ".join(chords) in "A B C D E F G"
        reads_as_words = not is_spread and (in_syllables or is_spelling or set(chords) <= {"A", "E"})
        is_among_chords, is_intro = in_syllables in notations, INTRO.match(line["label"] or "")
        # Words stand under their chords, so a line under chords may be words.
        may_be_words = line["label"] or (reads_as_words and (len(chords) > 1 or number - 1 in sure))
        if (is_among_chords and not may_be_words) or (not in_syllables and (is_spread or is_intro)):
            dropped.add(number)
        elif is_among_chords or not reads_as_words or (is_intro and len(set(chords)) > 1):
            raise InputError(
                f"{line[0]!r} may be chords or be sung; delete it, or write it in lower case if it is sung"
            )
    return "\n".join(line for number, line in enumerate(lines) if number not in dropped)


def _is_in_syllables(line: regex.Match[str]) -> bool:
    return all(regex.match(_SYLLABLE, chord) for chord in line.captures("chord"))


def _is_sure(line: regex.Match[str]) -> bool:
    """Am, Dim and Sim are also words, so one of them alone proves nothing."""
    chords = set(line.captures("chord"))
    has_suffix = not all(regex.fullmatch(_ROOT, chord) for chord in chords)
    return (has_suffix and len(chords) > 1) or any(regex.search(r"[\d#♯♭/]|^[BCDFG]m$", chord) for chord in chords)
