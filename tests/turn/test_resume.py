"""A resume must not cost more as a run folder fills up."""

from driver.store import journal


def test_a_resume_reads_no_journal(fake, monkeypatch):
    first = fake(model="cheap")
    monkeypatch.delattr(journal, "read")
    assert "haiku" in fake("answer(str(ARGS))", resume=first.session_ref).text
