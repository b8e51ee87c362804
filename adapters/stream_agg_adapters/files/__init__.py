"""Answer logs in, result tables out."""

from stream_agg_adapters.files.log import Log
from stream_agg_adapters.files.options import ReadOptions
from stream_agg_adapters.files.reading import read, read_labels, read_log
from stream_agg_adapters.files.writing import atomic, check_writable, write_table

__all__ = ["Log", "ReadOptions", "atomic", "check_writable", "read", "read_labels", "read_log", "write_table"]
