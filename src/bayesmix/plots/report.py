"""One self-contained HTML page for a result."""

import base64
import io
import os
import warnings
from typing import Any

from bayesmix import __version__
from bayesmix.plots.figures import overview
from bayesmix.support.files import replacing

_PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>bayesmix report</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #222;
  max-width: 70rem; margin: 2rem auto; padding: 0 1rem }}
h3 {{ font-size: 1.5rem }}
img {{ max-width: 100% }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums; display: block; overflow-x: auto }}
th, td {{ padding: .15rem .7rem; text-align: left; border-bottom: 1px solid #e5e5e5 }}
.note {{ background: #f3f6f9; padding: .4rem .7rem; margin: .4rem 0 }}
.alarm {{ background: #fdebdc; font-weight: 600 }}
footer {{ color: #777; margin-top: 2rem }}
</style>
{body}
<footer>Made by bayesmix {version}.</footer>
</html>
"""


def as_png(figure: Any) -> bytes:
    """Render a figure and close it."""
    from matplotlib import pyplot

    out = io.BytesIO()
    with warnings.catch_warnings():
        # A script that the font lacks still shows in the tables.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(out, format="png", dpi=130)
    pyplot.close(figure)
    return out.getvalue()


def page(summary: Any, png: bytes) -> str:
    image = (
        f'<p><img alt="Plots of the fit" src="data:image/png;base64,{base64.b64encode(png).decode()}"></p>'
    )
    return _PAGE.format(body=summary.to_html(whole=True, after_notes=image), version=__version__)


def figure_of(result: Any) -> Any:
    return result.plot().figure if hasattr(result, "plot") else overview(result)


def report(result: Any, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write the summary and plots of a fit, a comparison or a study.

    The page runs no script and fetches nothing.
    """
    with replacing(path, overwrite) as temporary:
        temporary.write_text(page(result.summary(), as_png(figure_of(result))), "utf-8")
