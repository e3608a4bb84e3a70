plugin_sources += files('device.c', 'heap.c')
subdir('cpu')
subdir('hip')
subdir('cuda')
