test('settings', executable('test-settings', 'test_settings.c', dependencies: [test_support_dep, internals_dep]),
  env: test_env, depends: test_depends)
