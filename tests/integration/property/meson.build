property_tests = {}
foreach name, parts : {'programs': ['program.c', 'run.c'], 'order': [], 'refusals': [], 'huge': []}
  property_tests += {name: executable('test-' + name, 'test_@0@.c'.format(name), parts,
    dependencies: [test_support_dep, name == 'refusals' ? internals_dep : plugin_dep, cpu_archive_dep])}
  test('property-' + name, property_tests[name], env: test_env, depends: test_depends, timeout: 900)
endforeach

foreach name : ['programs', 'order']
  test('property-@0@-no-atomics'.format(name), property_tests[name], timeout: 900,
    env: ['NCCL_GIN_ANVIL_PEER_ATOMICS=off', 'ANVIL_TEST_SEEDS=3'])
endforeach

if libfabric.found()
  test('property-programs-network', property_tests['programs'], timeout: 900,
    env: ['NCCL_GIN_ANVIL_FORCE_NET=1', 'ANVIL_TEST_SEEDS=3'])
endif
