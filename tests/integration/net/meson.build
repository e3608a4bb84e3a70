if not libfabric.found()
  test('net', find_program('sh'), args: ['-c', 'echo "needs the headers of libfabric"; exit 77'])
  subdir_done()
endif

unruly_provider = shared_library('unruly-provider', 'unruly_provider.c', include_directories: includes,
  dependencies: [libfabric, system_deps])

unruly_path = '-DUNRULY_PROVIDER="@0@"'.format(unruly_provider.full_path())
job_deps = [test_support_dep, plugin_dep, cpu_archive_dep]

test('net-transport',
  executable('test-transport', 'test_transport.c', c_args: unruly_path, dependencies: [test_support_dep, internals_dep]),
  depends: unruly_provider, timeout: 300)
test('net-cards', executable('test-cards', 'test_cards.c', dependencies: [test_support_dep, internals_dep]))
test('net-loopback', executable('test-loopback', 'test_loopback.c', 'traffic.c', c_args: unruly_path, dependencies: job_deps),
  depends: unruly_provider, timeout: 300)
test('net-hosts', find_program('in-namespace'),
  args: executable('test-hosts', 'test_hosts.c', 'hosts.c', 'traffic.c', dependencies: job_deps), timeout: 300)

# More of the property tests, unchanged; their own folder runs the random programs over TCP.
forced = ['NCCL_GIN_ANVIL_FORCE_NET=1', 'ANVIL_TEST_SEEDS=4']
foreach name : ['order', 'refusals']
  test('net-property-' + name, property_tests[name], env: forced, timeout: 900)
endforeach
test('net-property-programs-unordered', property_tests['programs'], args: '*as_threads', depends: unruly_provider,
  env: forced + ['NCCL_GIN_ANVIL_LIBFABRIC=' + unruly_provider.full_path()], timeout: 900)
