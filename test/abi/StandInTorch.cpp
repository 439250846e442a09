// A libtorch_hip.so that does nothing but link the stand-in HIP.
