import textwrap

import pytest

from stream_agg import InputError, check_method
from stream_agg.checks import CHECKS
from stream_agg.methods import create, method_names

OWN_METHOD = """
    from stream_agg.methods import Fit, Method, shares

    class Own(Method):
        name = "own"

        def fit(self, votes, start):
            params = self.blank(votes.n_workers, votes.n_labels)
            return Fit(self.score(votes, params), params)

        def score(self, votes, params):
            return {}
"""


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("name", method_names())
def test_every_registered_method_conforms(name, check):
    check(create(name))


def test_a_method_plugs_in_through_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "own_method.py").write_text(textwrap.dedent(OWN_METHOD.format("shares(votes)")))
    (info := tmp_path / "own-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: own\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[stream_agg.methods]\nown = own_method:Own\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "own" in method_names()
    check_method("own")


def test_a_faulty_method_in_a_file_fails_by_name(tmp_path):
    (path := tmp_path / "faulty.py").write_text(textwrap.dedent(OWN_METHOD.format("shares(votes) / 2")))
    with pytest.raises(AssertionError, match=r"an_easy_crowd_is_labelled_well: .* sum to 1"):
        check_method(str(path))


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("nope", "unknown method 'nope'; choose from"),
        ("em:speed=3", "em has no option 'speed'"),
        ("em:max_iter=many", "Expected `int`"),
        ("em:max_iter=0", "max_iter must be 1 or more"),
        ("hp:threshold=70", "threshold must be from 0 to 1"),
        ("missing.py", "no such file"),
    ],
)
def test_a_mistaken_method_is_named(written, message):
    with pytest.raises(InputError, match=message):
        create(written)
