# joblib's worker processes
name: processes
