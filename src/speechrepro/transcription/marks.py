"""The words and signs by which lyrics mark their parts, sounds, singers and repeats."""

import regex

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
