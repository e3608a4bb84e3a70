plugin_sources += files('device.c', 'driver.c', 'kernels.c', 'memory.c', 'pump.c', 'pump_kernel.c', 'rings.c', 'share.c',
  'starter.c', 'stream.c')
if 'ptx' in kernel_compilers
  plugin_sources += kernel_compilers['ptx'].process('pump_kernel.c')
endif
