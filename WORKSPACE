workspace(name = "rto_tf")
