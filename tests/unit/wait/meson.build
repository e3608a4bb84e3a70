test('wait', executable('test-wait', 'test_wait.c', dependencies: [test_support_dep, internals_dep]),
  env: test_env, depends: test_depends)
