import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_agg.ledger.names import Names

names = st.text("ab\0\u00e9\U0001f600\n", max_size=3) | st.text()


@given(st.lists(st.lists(names)), st.lists(names))
def test_names_behave_like_a_dictionary(columns, asked):
    table, plain = Names(), {}
    for column in columns:
        assert table.encode(column).tolist() == [plain.setdefault(name, len(plain)) for name in column]
    restored = Names()
    restored.restore(table.state())
    for each in (table, restored):
        assert each.find_all(asked).tolist() == [plain.get(name, -1) for name in asked]
        assert each.listed() == each.decode(np.arange(len(each), dtype=np.int32)) == list(plain)


def test_names_with_equal_hashes_stay_apart():
    many, table = [f"item {n}" for n in range(400_000)], Names()  # enough for some dozens of collisions
    for start in range(0, len(many), 50_000):
        table.encode(many[start : start + 50_000])
    assert (table.find_all(many) == np.arange(len(many))).all()
