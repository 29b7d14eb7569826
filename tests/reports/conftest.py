import re
from html import unescape

import pytest

import pm_mle as mle


@pytest.fixture
def write(tmp_path, monkeypatch):
    def sections(fit, *, plots=False, **options):
        """The text of a report, by heading. The plots take most of its time."""
        with monkeypatch.context() as patch:
            if not plots:
                patch.setattr("pm_mle.reports.page.figures", lambda _: {})
            mle.report(fit, tmp_path / "report.html", **options)
        page = re.sub(
            r"</?(wbr|b|span)\b.*?>",
            "",
            (tmp_path / "report.html").read_text("utf-8").partition("<main>")[2],
        )
        parts = ["", *re.split("<h2>(.*?)</h2>", page)]
        bodies = (" ".join(unescape(re.sub("<.*?>", " ", body)).split()) for body in parts[1::2])
        return dict(zip(parts[::2], bodies, strict=True))

    return sections
