# These leave the platform and the transport to the environment, so other folders can run them again.
property_deps = [test_support_dep, plugin_dep, cpu_archive_dep]
property_tests = {
  'programs': executable('test-programs', 'test_programs.c', 'program.c', 'run.c', dependencies: property_deps),
  'order': executable('test-order', 'test_order.c', dependencies: property_deps),
  'refusals': executable('test-refusals', 'test_refusals.c', dependencies: property_deps),
  'huge': executable('test-huge', 'test_huge.c', dependencies: property_deps),
}
foreach name, program : property_tests
  test('property-' + name, program, env: test_env, depends: test_depends, timeout: 900)
endforeach
