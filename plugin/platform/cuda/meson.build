pump_kernels = files('pump_kernel.c')
plugin_sources += pump_kernels
plugin_sources += files('device.c', 'driver.c', 'kernels.c', 'launcher.c', 'memory.c', 'peer_access.c', 'pump.c', 'rings.c', 'share.c',
  'stream.c')
plugin_sources += files('dma.c')
if 'ptx' in kernel_compilers
  plugin_sources += kernel_compilers['ptx'].process(pump_kernels)
endif
