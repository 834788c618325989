"""`tvm.autotvm.tuner`."""

from tenloom.classic import absent, paths
from tenloom.classic.tvm.autotvm.tuner import callback
from tenloom.classic.tvm.autotvm.tuner.strategic import GATuner, GridSearchTuner, RandomTuner, XGBTuner
from tenloom.classic.tvm.autotvm.tuner.tuner import Tuner

__all__ = ["GATuner", "GridSearchTuner", "RandomTuner", "Tuner", "XGBTuner", "callback"]

paths.add_submodules(__name__, "ga_tuner index_based_tuner xgboost_tuner")


__getattr__ = absent.attributes(__name__)
