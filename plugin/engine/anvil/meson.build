plugin_sources += files('engine.c', 'group.c', 'journal.c', 'queue_watch.c', 'queues.c', 'report.c', 'tables.c',
  'watch.c')
