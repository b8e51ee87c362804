import os
import re
import subprocess
import sys
import tomllib

import pytest

from stream_agg.errors import InputError
from stream_agg_adapters.feeds import make_sources
from support import ROOT, cli, eventually


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("mqtt://broker/a/#", "mqtt://broker:1883/a/#"),
        (" MQTTS://ann@Broker/+/b%20c?version=3.1.1", "mqtts://broker:8883/+/b c"),
        ("mqtt://[::1]:99/%23", "mqtt://[::1]:99/#"),
        ("https://host/studio/projects/3/data?tab=2&task=9", "https://host/studio/projects/3"),
        ("http://host:8080/api/projects/3/", "http://host:8080/projects/3"),
    ],
)
def test_urls_as_people_type_them(written, name, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "abc")
    assert [source.name for source in make_sources([written])] == [name]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("mqtt://ann:12/hunter2@host/a", "an MQTT URL is"),
        ("mqtt://host", "an MQTT URL is"),
        ("mqtt://host/a#", "must each fill a level"),
        ("mqtt://host/a?notices=a", "a topic of their own"),
        ("mqtt://host/a?notices=b/#", "wildcards"),
        ("mqtt://host/a?qos=2", "unknown field `qos`"),
        ("mqtt://host/a?ca_file=x", "mqtts://"),
        ("mqtts://host/a?ca_file=missing.pem", "No such file"),
        ("kafka://ann:hunter2@host/a", "a source is"),
        ("http://ann:hunter2@host/projects/3", "no user or password"),
        ("http://host/?token=hunter2", "that of a project"),
        ("http://host/projects/3", "set LABEL_STUDIO_API_KEY"),
        ({"url": "http://host/projects/3", "token_file": "hunter2"}, "No such file"),
        ("zooniverse", "set ZOONIVERSE_SECRET"),
        ({"type": "webhook", "secret": "hunter2"}, "16 characters"),
        ({"type": "argilla", "secret": "hunter2 " * 3}, "not base64"),
        ({"type": "webhook", "secret": "s" * 16, "path": "/answers"}, "/hooks/NAME"),
        ({"url": "mqtt://host/a", "mapping": {"fields": {"item": "a"}}}, "worker and label"),
    ],
)
def test_a_bad_source_is_refused_without_showing_its_secret(written, cause):
    with pytest.raises(InputError, match=f"source 2: .*{re.escape(cause)}") as caught:
        make_sources(["mqtt://host/fine", written])
    assert "hunter2" not in str(caught.value)


def test_the_same_source_twice_is_refused():
    with pytest.raises(InputError, match="two sources"):
        make_sources(["mqtt://host/a", "mqtt://host:1883/a"])


def test_a_config_file_with_several_sources(serve, mosquitto, tmp_path):
    (tmp_path / "secret").write_text("s" * 16)
    config = tmp_path / "agg.toml"
    config.write_text(
        f'[[source]]\nurl = "{mosquitto().url}/#"\n[[source]]\ntype = "zooniverse"\nsecret-file = "secret"\n'
    )
    refused = cli("serve", "--config", config, "--data", tmp_path / "data")
    assert (refused.returncode, "needs --http" in refused.stderr) == (2, True)
    server = serve("--config", config, "--http", "127.0.0.1:0", "--method", "md")
    eventually(
        lambda: [s["state"] for s in server.talk({"op": "stats"})[0]["sources"]] == ["connected", "listening"]
    )
    assert server.stop() == 0


def test_a_feed_imports_only_its_own_libraries():
    code = (
        "import sys; from stream_agg_adapters.feeds import make_sources; make_sources(sys.argv[1:]); "
        "print(*sorted({'aiohttp', 'aiomqtt', 'polars'} & set(sys.modules)))"
    )
    for sources, expected in [([], ""), (["mqtt://host/a"], "aiomqtt"), (["webhook"], "aiohttp")]:
        environment = os.environ | {"WEBHOOK_SECRET": "s" * 16}
        shown = subprocess.check_output([sys.executable, "-c", code, *sources], text=True, env=environment)
        assert shown.strip() == expected


def test_the_documented_sources_are_accepted(tmp_path, monkeypatch):
    for variable in ("LABEL_STUDIO_API_KEY", "ZOONIVERSE_SECRET", "ARGILLA_WEBHOOK_SECRET", "WEBHOOK_SECRET"):
        monkeypatch.setenv(variable, "A" * 16)
    (tmp_path / "mqtt-password").write_text("password")
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/feeds.md").read_text(), re.DOTALL)
    assert len(examples) >= 3
    for example in examples:
        assert make_sources(tomllib.loads(example)["source"], tmp_path)


@pytest.mark.parametrize("url", ["mqtt://ann:hunter2@host/a", "mqtt://ann@host/a?password=hunter2"])
def test_a_password_on_the_command_line_draws_a_warning_that_does_not_repeat_it(url, caplog):
    (source,) = make_sources([url])
    assert "set MQTT_PASSWORD" in caplog.text
    assert "hunter2" not in caplog.text + source.name


def test_gold_that_no_question_of_the_feed_would_get_is_refused(tmp_path):
    (gold := tmp_path / "gold.csv").write_text("item,label\n1,cat\n")
    environment = os.environ | {"LABEL_STUDIO_API_KEY": "abc"}
    run = cli(
        "serve", "--source", "http://127.0.0.1:1/projects/3", "--gold", gold, env=environment, cwd=tmp_path
    )
    assert (run.returncode, "name the question with --project" in run.stderr) == (2, True)
