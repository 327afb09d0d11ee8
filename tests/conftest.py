import os

# Set before TensorFlow loads: no log noise, and no search for cloud credentials.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("NO_GCE_CHECK", "true")
