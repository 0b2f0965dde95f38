"""The driver program of test_cluster.py: fits on the cluster, and kills one of its executors during a fit."""

import json
import sys
import threading
import time

import hail as hl
import psutil

import hail_xpblup as xp

directory, worker = sys.argv[1], psutil.Process(int(sys.argv[2]))
xp.init(quiet=True, log=f"{directory}/hail.log", tmp_dir=directory)
sc = hl.spark_context()


def list_importable_packages(_):
    from importlib.util import find_spec

    return [name for name in ("numpy", "numba", "hail", "hail_xpblup") if find_spec(name)]


def list_executor_pids():
    return {child.pid for child in worker.children() if child.status() != psutil.STATUS_ZOMBIE}


def kill_executor_after_shuffle():
    """Kill an executor while tiles are being multiplied, so that both completed and running tasks are lost."""
    tracker = sc.statusTracker()
    while True:
        stages = [tracker.getStageInfo(stage) for stage in tracker.getActiveStageIds()]
        if any(stage and "reduceByKey" in stage.name and stage.numActiveTasks for stage in stages):
            result["killed"] = min(list_executor_pids())
            psutil.Process(result["killed"]).kill()
            return
        time.sleep(0.005)


def fit_effects(x, **options):
    model = xp.xpblup(mt.y, x, [mt.age], classes={"c1": mt.c1}, **options).key_by()
    return dict(hl.tuple([model.rsid, model.effect]).collect())


mt = hl.read_matrix_table(f"{directory}/study.mt")
result = {
    "importable": sc.parallelize([0]).map(list_importable_packages).collect()[0],
    "before": sorted(list_executor_pids()),
}
result["spark"] = fit_effects(mt.GT, engine="spark")
cohort = xp.prepare(mt.GT)
threading.Thread(target=kill_executor_after_shuffle, daemon=True).start()
result["after_a_kill"] = fit_effects(cohort, engine="spark")
result["after"] = sorted(list_executor_pids())
with open(f"{directory}/result.json", "w") as file:
    json.dump(result, file)
