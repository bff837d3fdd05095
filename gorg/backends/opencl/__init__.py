"""The OpenCL backend: schedules made for GPUs, printed as OpenCL C 1.2 and run through pyopencl."""
