plugin_sources += files('fault.c', 'log.c', 'process.c', 'setting_table.c', 'settings.c',
  'system.c', 'wait.c')
