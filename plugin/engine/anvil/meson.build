plugin_sources += files('engine.c', 'journal.c', 'queue_watch.c', 'queues.c', 'report.c', 'set.c', 'tables.c',
  'watch.c')
