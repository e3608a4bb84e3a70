test('example-cpu', executable('ring', 'ring.c', dependencies: [plugin_dep, cpu_archive_dep]), timeout: 300)
