plugin_sources += files('doorbells.c', 'environment.c', 'fault.c', 'log.c', 'process.c', 'setting_table.c', 'settings.c',
  'system.c', 'wait.c')
