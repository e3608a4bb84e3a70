test('pool', executable('test-pool', 'test_pool.c', dependencies: [test_support_dep, internals_dep]),
  env: test_env, depends: test_depends)
