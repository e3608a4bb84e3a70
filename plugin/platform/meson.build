plugin_sources += files('device.c')
subdir('cpu')
subdir('hip')
