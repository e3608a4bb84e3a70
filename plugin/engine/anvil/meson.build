plugin_sources += files('engine.c', 'group.c', 'queue_pairs.c', 'queue_watch.c', 'queues.c', 'tables.c',
  'watch.c')
