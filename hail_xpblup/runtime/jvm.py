"""Starting Hail's JVM with its ports on loopback, and diagnosing a JVM that does not start."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import hail as hl
from hail.utils.java import Env
from py4j.java_gateway import JavaGateway
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError

from ..errors import InputError, ResourceError, XpblupError
from .failures import JVM_MEMORY_FAILURE_PATTERN
from .lazy_hail import is_cluster_configured

# Hail's query server has no authentication, binds every interface and has no setting for either. It gets its
# socket from the JDK's HttpServerProvider, which this class replaces. The JDK's own way to choose a provider
# takes launch options, which would override a cluster's spark-defaults.conf and come too late under spark-submit.
_LOOPBACK_PROVIDER_SOURCE = """
import com.sun.net.httpserver.*;
import com.sun.net.httpserver.spi.HttpServerProvider;
import java.io.IOException;
import java.lang.reflect.Field;
import java.net.*;

public class LoopbackProvider extends HttpServerProvider {
    private final HttpServerProvider delegate = HttpServerProvider.provider();

    public HttpServer createHttpServer(InetSocketAddress address, int backlog) throws IOException {
        boolean isEphemeralWildcard = new InetSocketAddress(0).equals(address);
        InetSocketAddress loopback = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
        return delegate.createHttpServer(isEphemeralWildcard ? loopback : address, backlog);
    }

    public HttpsServer createHttpsServer(InetSocketAddress address, int backlog) throws IOException {
        return delegate.createHttpsServer(address, backlog);
    }

    public void install() throws Exception {
        Field instance = sun.misc.Unsafe.class.getDeclaredField("theUnsafe");
        instance.setAccessible(true);
        sun.misc.Unsafe unsafe = (sun.misc.Unsafe) instance.get(null);
        Field provider = HttpServerProvider.class.getDeclaredField("provider");
        unsafe.putObjectVolatile(unsafe.staticFieldBase(provider), unsafe.staticFieldOffset(provider), this);
    }
}
"""
_LOOPBACK = "127.0.0.1"


def start_hail(**arguments: Any) -> None:
    """Call `hl.init(**arguments)`, with the query server on loopback and, on one machine, Spark's ports too."""
    if Env._hc is not None:
        raise InputError(
            "Hail is already running, so its query port cannot be restricted. Call xp.init() in place of "
            "hl.init() and before any other Hail function, or call hl.stop() first."
        )
    spark_conf = dict(arguments.get("spark_conf") or {})
    master = arguments.get("master") or spark_conf.get("spark.master")
    is_local = re.fullmatch(r"local(\[.*\])?", master) if master else not is_cluster_configured()
    if is_local and arguments.get("sc") is None:
        os.environ["SPARK_LOCAL_IP"] = _LOOPBACK  # the web UI has no other setting
        spark_conf = {"spark.driver.host": _LOOPBACK, "spark.driver.bindAddress": _LOOPBACK, **spark_conf}
    if SparkContext._gateway is not None:
        _install_loopback_provider(SparkContext._gateway)
    with _intercept_jvm_launch():
        try:
            hl.init(**{"backend": "spark", **arguments, "spark_conf": spark_conf})
        except Exception as error:
            if not isinstance(error, XpblupError) and (problem := _diagnose_java_version()):
                raise XpblupError(problem) from error
            raise


@contextmanager
def _intercept_jvm_launch() -> Iterator[None]:
    """Patch PySpark's JVM launch to install the loopback provider before `hl.init` opens the query port.

    `hl.init` launches the JVM and opens the query port in one call, and the provider must go in between.
    """
    module: Any = sys.modules[SparkContext.__module__]
    launch_gateway = module.launch_gateway

    def launch_with_provider(conf: SparkConf | None = None) -> JavaGateway:
        try:
            gateway = launch_gateway(conf)
        except PySparkRuntimeError:
            # The JVM has printed the cause to a terminal that a notebook does not show. A second launch records it.
            with tempfile.TemporaryFile("w+", errors="replace") as output:
                try:
                    gateway = launch_gateway(conf, {"stdout": output, "stderr": output})
                except PySparkRuntimeError:
                    output.seek(0)
                    raise _explain_launch_failure(output.read()) from None
        _install_loopback_provider(gateway)
        return gateway

    module.launch_gateway = launch_with_provider
    try:
        yield
    finally:
        module.launch_gateway = launch_gateway


def _install_loopback_provider(gateway: JavaGateway) -> None:
    """Compile and install, in the JVM of `gateway`, the provider that binds Hail's query server to loopback."""
    compiler = gateway.jvm.org.codehaus.janino.SimpleCompiler()  # Spark ships Janino, so no JDK is needed
    compiler.cook(_LOOPBACK_PROVIDER_SOURCE)
    compiler.getClassLoader().loadClass("LoopbackProvider").newInstance().install()


def _explain_launch_failure(output: str) -> XpblupError:
    """Return an error that says why the JVM did not start, from the Java version or the launch's `output`."""
    if problem := _diagnose_java_version():
        return XpblupError(problem)
    lines = [
        line.strip() for line in output.splitlines() if not re.match(r"\s|$|Picked up|WARNING|#\s*$", line)
    ]
    cause = " ".join(lines[:3])[:400].rstrip(".") or "it printed no message"
    if JVM_MEMORY_FAILURE_PATTERN.search(output):
        return ResourceError(
            f"Hail's JVM has too little memory to start: {cause}. Lower spark.driver.memory, or raise "
            "`ulimit -v` if it is set: Java reserves several GB more than it uses."
        )
    return XpblupError(
        f"Hail's JVM did not start: {cause}. Check JAVA_TOOL_OPTIONS, PYSPARK_SUBMIT_ARGS, SPARK_HOME and "
        f"spark_conf. {_describe_supported_java()}."
    )


def _get_supported_java_versions() -> range:
    """Return the major Java versions that the installed Hail release supports."""
    release = int(hl.version().split("-")[0].split(".")[2])
    return range(17, 22) if release >= 140 else range(11, 18)


def _describe_supported_java() -> str:
    """Return a clause for error messages that names the Hail version and the Java versions that it needs."""
    versions = _get_supported_java_versions()
    return f"Hail {hl.version().split('-')[0]} needs Java {versions[0]} to {versions[-1]}"


def _diagnose_java_version() -> str | None:
    """Return a message if the Java that Spark would launch is missing or of an unsupported version."""
    home = os.environ.get("JAVA_HOME")
    java = f"{home}/bin/java" if home else "java"
    source = f"JAVA_HOME={home}" if home else "the PATH"
    hint = "Install Java 17, and set JAVA_HOME to its directory."
    try:
        output = subprocess.run([java, "-version"], capture_output=True, text=True, errors="replace").stderr
    except OSError:
        return f"{_describe_supported_java()}, but {source} has no `java` program. {hint}"
    version = re.search(r'version "(?:1\.)?(\d+)', output)
    if version and int(version[1]) not in _get_supported_java_versions():
        return f"{_describe_supported_java()}, but {source} has Java {version[1]}. {hint}"
    return None
