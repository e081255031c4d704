"""What runs in a rank. An agent imports this once and forks every rank from it."""

import logging
import os
import sys
import warnings

# These must be set before torch loads. One thread per rank, since ranks outnumber cores and
# the number of threads changes the order of float sums.
os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
os.environ.setdefault("NCCL_ALGO", "Ring")
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
# Without huge pages, a pretrained model's temporaries cost more in page faults than in arithmetic.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
# Megatron asks whether CUDA is available as it loads; the usual way to find out breaks forking.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
# Megatron warns about each optional library that it lacks, and torch about the names it calls.
warnings.filterwarnings("ignore", module=r"megatron\..*")
warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
# Megatron imports this, and it warns of a CUDA toolkit with no GPU. Nothing is compiled here.
logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
