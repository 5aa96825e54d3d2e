"""Text is read alike in every encoding of Unicode, and is refused rather than misread."""

from pathlib import Path

import pytest

from driver import ConfigError
from driver.accounts.cli_files import HomeFiles
from driver.record.lines import Lines
from driver.userfiles import read_text

TEXT = "Fix café, 一 and 🙂.\nThen stop.\n"


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_encoding_of_unicode_reads_alike(tmp_path, encoding, mark):
    (tmp_path / "file").write_bytes((mark + TEXT).replace("\n", "\r\n").encode(encoding))
    assert read_text(tmp_path / "file") == TEXT
    assert HomeFiles(tmp_path).text(Path("file")) == TEXT


@pytest.mark.parametrize(
    "saved",
    [
        "café\n".encode("cp1252"),
        "Привет, мир\n".encode("utf-16-le"),  # which is valid as UTF-8 too
        "一二三\n".encode("utf-16-le"),  # whose first byte is a zero, as in the other byte order
        "Fix it".encode("utf-16")[:-1],
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, saved):
    (tmp_path / "file").write_bytes(saved)
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        read_text(tmp_path / "file")


@pytest.mark.parametrize("noise", [b"\0\0\0\0\n", b"x\0\n"])
def test_zeros_before_a_stream_do_not_change_its_encoding(noise):
    assert Lines().feed(noise + b"{}\n") == [noise, b"{}\n"]
