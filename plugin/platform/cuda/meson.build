pump_kernels = files('inspector_kernel.c', 'pump_kernel.c')
plugin_sources += pump_kernels
plugin_sources += files('device.c', 'driver.c', 'kernels.c', 'memory.c', 'pump.c', 'rings.c', 'share.c', 'starter.c',
  'stream.c')
if 'ptx' in kernel_compilers
  plugin_sources += kernel_compilers['ptx'].process(pump_kernels)
endif
