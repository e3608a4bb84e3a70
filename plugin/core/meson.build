plugin_sources += files('comm.c', 'context.c', 'create.c', 'leave.c', 'mappings.c', 'memory.c', 'peers.c',
  'registry.c', 'sized.c', 'window.c')
