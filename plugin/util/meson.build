plugin_sources += files('fault.c', 'log.c', 'process.c', 'ranges.c', 'setting_table.c', 'settings.c',
  'system.c', 'wait.c')
