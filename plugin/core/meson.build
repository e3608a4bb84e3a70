plugin_sources += files('comm.c', 'context.c', 'create.c', 'hang.c', 'memory.c', 'monitor.c', 'peers.c', 'registry.c',
  'sized.c', 'status.c', 'window.c')
