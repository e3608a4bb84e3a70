command_sources += files('site.c', 'soak.c')
command_args += sanitized ? ['-DANVIL_SANITIZED'] : []
# gin-anvil-nccl has no soak, so this is not among the kernels that nvcc compiles.
soak_kernels = files('soak_kernels.c')
