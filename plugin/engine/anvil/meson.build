plugin_sources += files('engine.c', 'group.c', 'journal.c', 'queue_watch.c', 'queues.c', 'tables.c',
  'watch.c')
