"""Fits on a Dask cluster. Imported only for `--scheduler`."""

from importlib.util import find_spec

from stream_agg.errors import InputError

if not all(map(find_spec, ("distributed", "pandas", "pyarrow"))):
    raise InputError("--scheduler needs the extra [cluster]: in the checkout, pip install '.[cluster]'")
