proxy_tests = {
  'hosted': [[], []],
  'stock': [[], [internals_dep]],
  'threads': [[], [internals_dep]],
  'paths': [files('client.c'), [internals_dep]],
  'faults': [files('client.c'), [internals_dep]],
  'absent': [files('client.c'), [internals_dep]],
}
foreach name, parts : proxy_tests
  test('proxy-' + name,
    executable('test-' + name, 'test_' + name + '.c', parts[0], dependencies: [test_support_dep, parts[1]],
      c_args: '-DHAS_NETWORK=@0@'.format(libfabric.found().to_int())),
    env: test_env, depends: test_depends, timeout: 300)
endforeach
