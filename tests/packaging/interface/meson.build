abidiff = find_program('abidiff', required: false)
if abidiff.found() and type_information.length() > 0
  # The bitcode is compiled from the same source.
  device_library = shared_library('device-library', '../../../devicelib/library.c', cpu_launch_source,
    include_directories: includes, dependencies: system_deps, c_args: type_information,
    override_options: ['optimization=0'], implicit_include_directories: false)
  records = []
  foreach name, library : {'host': plugin, 'device': device_library}
    record = meson.current_source_dir() / name + '.abi'
    test('interface-' + name, abidiff, timeout: 300,
      args: ['--no-architecture', '--no-added-syms', record, library])
    records += run_target('record-interface-' + name, command: [find_program('record'), library, record])
  endforeach
  alias_target('record-interface', records)
elif get_option('b_sanitize') == 'none'
  test('interface', skip, args: 'it needs abigail-tools, and a build with debug information')
endif

test('interface-released', executable('test-released', 'test_released.c', dependencies: [test_support_dep, internals_dep],
  implicit_include_directories: false))

# This folder of the build comes first in the include path, so for these the frozen headers hide today's.
frozen = custom_target(input: 'frozen.tar.xz', output: ['frozen.c', 'frozen.h'],
  command: [find_program('tar'), '--extract', '--touch', '--no-same-owner', '--file=@INPUT@', '--directory=@OUTDIR@'])
foreach name, device_library : {'old': frozen[0], 'relinked': []}
  test('interface-' + name, executable('test-' + name, 'test_frozen.c', frozen[1], device_library,
    link_with: name == 'old' ? [plugin] : [plugin, cpu_archive], dependencies: test_support_dep), timeout: 600)
endforeach
