"""Starting Hail."""

from typing import Any

from ..runtime import jvm


def init(**arguments: Any) -> None:
    """Start Hail with its query port closed to other machines. Call it in place of `hl.init`.

    Examples
    --------
    >>> xp.init(tmp_dir="gs://bucket/scratch")

    Notes
    -----
    After `hl.init`, Hail accepts queries on every network interface, without authentication. This function
    binds that port to loopback. On one machine it does the same for Spark's ports; on a cluster, the executors
    need those. If the JVM does not start, the error gives the cause and the Java versions that work.

    Parameters
    ----------
    **arguments
        The keyword arguments of `hl.init`. The default `backend` is "spark".
    """
    jvm.start_hail(**arguments)
