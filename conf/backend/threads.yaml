# joblib's threads
name: threads
