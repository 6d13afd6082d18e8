"""What kind of file this is, where its suffix does not say. Nothing is taken for prose by default."""

import re

from bayesmix.support.checks import InputError

_PAIRS = r"([ \t]+(qid|\d+):[-+\d.eE]+)"
_SIGNATURES = {
    "mtx": r"(?i)%%MatrixMarket",
    "uci": r"(\s*\d+ *\n){3}\s*\d+ \d+ [\d.]+ *(\n|$)",
    "mothur": r"(?i)\s*label\s+group\s+num\w+\s",
    "json": r'\s*(\{\s*["}]|\[\s*([-\[{"\]]|null\b|[\d.eE-]+\s*(,|\]\s*\Z)))',
    "svmlight": rf"(\s*+(#.*|[-+\d.,]++ *+(#.*)?)\n){{0,20}}\s*+[-+\d.,]++{_PAIRS}++ *(#|\n|$)",
}
_FOREIGN = {
    "markup": r"(?i)\s*<[?!a-z][^<>\n]*>",
    "a PDF or RTF document": r"%PDF-|\{\\rtf",
    "ARFF": r"(?i)(\s*+%.*\n)*+\s*@relation\s",
    "FASTA or FASTQ": r"\s*[>@]\S.*\n[A-Za-z*-]{8,}\n",
    "YAML": r"---\s*\n|\s*(- )?\w+:.*\n(\s+\w+: |- )",
}
_STRUCTURED = re.compile(r"[=<>{}|\\\t]|\w[,;]\w|:\d")


def by_signature(text: str) -> str | None:
    """The format that the first lines spell out, if any."""
    head = text[:200_000]
    kind = next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, head)), None)
    return _ldac_or_svmlight(head) if kind == "svmlight" else kind


def _ldac_or_svmlight(head: str) -> str:
    """Both write index:value pairs, after the number of pairs in LDA-C and after a label in SVMlight."""
    lines = [
        line.split() for line in head.split("\n")[: -1 if len(head) == 200_000 else None] if line.strip()
    ]
    if not all(cells[0] == str(len(cells) - 1) for cells in lines):
        return "svmlight"
    indices = [[int(re.sub(r"\D.*", "", cell) or 0) for cell in cells[1:]] for cells in lines]
    if any(each != sorted(each) for each in indices) or len({cells[0] for cells in lines}) > 4:
        return "ldac"  # SVMlight's indices rise, and so many labels do not equal the lengths by chance
    raise InputError("line 1 could begin with a label or a length; pass format='svmlight' or format='ldac'")


def foreign(text: str) -> str | None:
    """What the text is, if it has a structure that no reader here knows."""
    return next((name for name, signature in _FOREIGN.items() if re.match(signature, text[:5000])), None)


def is_prose(text: str) -> bool:
    """Whether most of what stands between the spaces of the first lines is plain words."""
    lines = [line for line in text[:5000].split("\n")[:100] if line.strip()]
    tokens = [token for line in lines for token in line.split() if re.search(r"\w", token)]
    words = sum(bool(re.search(r"[^\W\d_]", token)) and not _STRUCTURED.search(token) for token in tokens)
    cut = sum(bool(re.match(r"[^ ]*[^ \d]([,;|]\S|\t *\S)|\d+[,;|\t][^\d ]", line)) for line in lines)
    return words >= 0.6 * len(tokens) and cut <= len(lines) / 2
