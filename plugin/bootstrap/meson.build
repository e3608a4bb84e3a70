plugin_sources += files('bootstrap.c', 'channel.c', 'connect.c', 'exchange.c', 'identity.c', 'interface.c',
  'lifeline.c', 'listener.c', 'mesh.c', 'round.c', 'shortage.c', 'tree.c', 'wire.c')
