"""Every stated limit. Input past one is refused with a message that names it."""

MAX_TEXT_LENGTH = 1_024  # characters in a project, item, worker, label or id sent to a server
MAX_LABELS = 1_000  # per project
MAX_PROJECTS = 10_000
MAX_LINE_BYTES = 64 * 1024
MAX_BODY_BYTES = 32 * 1024 * 1024
MAX_BODY_LINES = 1_000_000
MAX_CONNECTIONS = 256  # on each port
MAX_KEPT_REJECTIONS = 10_000  # older ones are counted, not kept
MAX_CONFUSION_CELLS = 150_000_000  # workers x labels x labels, under `em`
