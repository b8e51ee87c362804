import pytest


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Write text or bytes under a bare name, so that messages can be compared whole."""
    monkeypatch.chdir(tmp_path)

    def save(content, name="a.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return save
