locals {
  install_directory = "/opt/hail-xpblup"

  machine_types = {
    for role, type in { master = var.master_type, worker = var.worker_type } :
    role => regex("^(?P<family>[^-]+)-(?P<memory_class>[^-]+)-(?P<core_count>[0-9]+)$", type)
  }
  node_resources = {
    for role, machine in local.machine_types : role => {
      core_count = tonumber(machine.core_count)
      memory_mib = machine.core_count * 1024 * (machine.family == "n1" ? { standard = 3.75, highmem = 6.5 } : { standard = 4, highmem = 8 })[machine.memory_class]
    }
  }
  master = local.node_resources.master
  worker = local.node_resources.worker

  # The operating system and the Hadoop daemons use about 11 GiB on the master.
  driver_heap_mib   = floor(local.master.memory_mib * var.driver_heap_fraction)
  driver_python_mib = local.master.memory_mib - local.driver_heap_mib - 11 * 1024

  # Executors are sized to fit in the memory that YARN manages on a worker. Most of it is off-heap,
  # for Hail's data and for PySpark's NumPy tasks.
  executor_core_count = 4
  executor_memory_mib = floor(0.7 * local.worker.memory_mib * local.executor_core_count / local.worker.core_count)
  executor_heap_mib   = floor(0.4 * local.executor_memory_mib)

  spark_properties = merge({
    "spark.pyspark.python"        = "${local.install_directory}/venv/bin/python"
    "spark.pyspark.driver.python" = "${local.install_directory}/venv/bin/python"

    "spark.driver.extraClassPath"   = "${local.install_directory}/hail-all-spark.jar"
    "spark.executor.extraClassPath" = "${local.install_directory}/hail-all-spark.jar"

    "spark.driver.memory"           = "${local.driver_heap_mib}m"
    "spark.executor.cores"          = local.executor_core_count
    "spark.executor.memory"         = "${local.executor_heap_mib}m"
    "spark.executor.memoryOverhead" = "${local.executor_memory_mib - local.executor_heap_mib}m"

    # Static allocation lets a job partition its work by the cluster's total core count.
    "spark.dynamicAllocation.enabled" = false
    "spark.executor.instances"        = var.worker_count * local.worker.core_count / local.executor_core_count

    # Hail's generated code overflows the default thread stack.
    "spark.driver.extraJavaOptions"   = "-Xss4M"
    "spark.executor.extraJavaOptions" = "-Xss4M"

    "spark.executorEnv.HAIL_WORKER_OFF_HEAP_MEMORY_PER_CORE_MB" = floor(local.executor_memory_mib / local.executor_core_count)
    "spark.executorEnv.OPENBLAS_NUM_THREADS"                    = 1
    "spark.executorEnv.PYTHONHASHSEED"                          = 0
  }, var.spark_properties)
}
