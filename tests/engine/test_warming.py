import subprocess
import sys

AFTER_WARM_UP = """
import sys
from numba.core import dispatcher
from stream_agg import Aggregator
from stream_agg.engine import Settings
from stream_agg.engine.warming import warm_up
from stream_agg.methods import method_names
from stream_agg_replay import simulate

def loaded():
    modules = [module for name, module in sys.modules.items() if name.startswith("stream_agg")]
    kernels = [k for module in modules for k in vars(module).values() if isinstance(k, dispatcher.Dispatcher)]
    return {(kernel.__name__, str(signature)) for kernel in kernels for signature in kernel.signatures}

warm_up(Settings.of(method_names()))
assert "river.drift" in sys.modules
before, crowd = loaded(), simulate("turncoats")
aggregator = Aggregator(method_names(), gold={"t1": crowd.answers["label"][0]})
aggregator.learn_many(*crowd.answers)
aggregator.ban(crowd.answers["worker"][0])
aggregator.refit()
for method in method_names():
    aggregator.export(method), aggregator.explain(crowd.answers["item"][0], method)
assert loaded() == before, loaded() - before
"""


def test_nothing_is_compiled_or_imported_after_the_warm_up():
    run = subprocess.run([sys.executable, "-c", AFTER_WARM_UP], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
