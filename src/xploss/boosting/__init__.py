"""Element-wise and softmax losses as objectives and metrics for gradient boosting.

Import `train` and the estimators from `xploss.boosting.xgboost` or `xploss.boosting.lightgbm`
instead of from the booster, and pass a loss as the objective. Each module loads its own booster
and no other.
"""
