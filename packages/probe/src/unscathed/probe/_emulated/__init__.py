"""Running a job that needs CUDA on the CPU, for `unscathed check --emulate-cuda`.

Every tensor really lives on the CPU. One that the job has put on a GPU has a mark on its storage,
which results inherit. It names that GPU as its device, and draws from that GPU's generator.
"""
