"""`op`, `project` and `id` mean what they do on the socket, where they safely can."""

import pytest

from stream_agg.errors import InputError
from stream_agg_adapters import ReadOptions, read, read_log, write_table

LINES = """\
{"item":"t","worker":"a","label":"x","id":1,"time":"1970-01-01T00:01:00Z","received":61}
{"op":"sync"}
{"op":"gold","project":"p","item":"t","label":"x","worker":"stray"}
{"op":"get","item":"t"}
{"op":"withdraw","id":1}
{"op":"ban","worker":"a"}
"""


def test_every_op_reads_from_lines_and_from_csv(save):
    log = read_log(save(LINES, "a.jsonl"))
    assert log.frame.columns == ["op", "project", "item", "worker", "label", "time", "id", "received"]
    assert log.frame.rows() == [
        ("answer", "default", "t", "a", "x", 60.0, "1", 61.0),
        ("gold", "p", "t", None, "x", None, None, None),
        ("withdraw", "default", None, None, None, None, "1", None),
        ("ban", "default", None, "a", None, None, None, None),
    ]
    assert log.left_out == {"request to a server, not an event": 2}
    assert log.place(2) == "a.jsonl, line 5"
    write_table(log.frame, "a.csv")
    assert read("a.csv").equals(log.frame)


def test_an_op_far_down_the_file_is_seen(save):
    content = '{"item":"t","worker":"a","label":"x"}\n' * 500 + '{"op":"ban","worker":"a"}'
    assert read(save(content, "a.jsonl"))["op"][-1] == "ban"


def test_project_names_or_selects(save):
    assert read(save("item,worker,label\nt,a,x\n"), project="p")["project"].to_list() == ["p"]
    log = read_log(save(LINES, "a.jsonl"), ReadOptions(project="p"))
    assert log.frame["op"].to_list() == ["gold"]
    assert log.left_out["in another project"] == 3
    with pytest.raises(InputError, match="--project 'r' is not one of 'p', 'q'"):
        read(save("project,item,worker,label\np,t,a,x\nq,t,a,x\n"), project="r")


def test_several_questions_about_an_item_are_projects(save):
    frame = read(save("item,question,worker,label\nt,tone,a,x\nt,topic,a,y\n"))
    assert frame["project"].to_list() == ["tone", "topic"]
    assert "project" not in read(save("item,question,worker,label\nt,Why?,a,x\nu,How?,a,y\n"))


@pytest.mark.parametrize(
    "content",
    [
        "id,item,worker,label\n1,t,a,x\n2,t,b,x\n",  # row numbers
        "id,item,worker,label\nb7,t,a,x\nb7,t,b,x\n",  # a batch
        "id,item,worker,label,seconds\nk,t,a,x,3\nj,t,b,x,4\n",  # another program's table
        "op,item,worker,label\nsam,t,a,x\nkim,t,b,x\n",  # an operator
    ],
)
def test_columns_that_only_share_a_name_are_ignored(save, content):
    assert read(save(content)).rows() == [("t", "a", "x"), ("t", "b", "x")]


def test_ids_that_restart_in_each_file_stay_apart(save):
    first = save("op,id,item,worker,label\nanswer,1,t,a,x\nwithdraw,1,,,\n")
    second = save("op,id,item,worker,label\nanswer,1,u,a,x\n", "b.csv")
    assert read([first, second])["id"].to_list() == ["1:1", "1:1", "2:1"]
    assert read([second, second])["id"].to_list() == ["1", "1"]  # overlapping exports do share theirs
